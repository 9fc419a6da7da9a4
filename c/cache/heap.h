// An intrusive binary heap of moments, earliest first. It takes no locks and owns no item. A zeroed Heap is ready.
#pragma once

#include "base/clock.h"

#include <stddef.h>

typedef struct HeapItem {
  Nanos at;
  size_t index;
} HeapItem;

typedef struct Heap {
  HeapItem **items;
  size_t count, capacity;
} Heap;

// NULL if it is empty.
static inline HeapItem *heap_first(const Heap *heap) {
  return heap->count > 0 ? heap->items[0] : NULL;
}

void heap_insert(Heap *heap, HeapItem *item);
void heap_remove(Heap *heap, HeapItem *item);
void heap_free(Heap *heap);
