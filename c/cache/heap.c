#include "cache/heap.h"

#include "base/memory.h"

#include <stdlib.h>

enum { SMALLEST_CAPACITY = 16 };

static void resize(Heap *heap, size_t capacity) {
  heap->items = memory_resize(heap->items, capacity * sizeof(HeapItem *));
  heap->capacity = capacity;
}

static void put(Heap *heap, HeapItem *item, size_t index) {
  heap->items[index] = item;
  item->index = index;
}

// Moves the vacant place at `index` up or down to where `item` belongs, and puts it there.
static void settle(Heap *heap, HeapItem *item, size_t index) {
  for (; index > 0 && heap->items[(index - 1) / 2]->at > item->at; index = (index - 1) / 2)
    put(heap, heap->items[(index - 1) / 2], index);
  for (size_t child; (child = 2 * index + 1) < heap->count; index = child) {
    if (child + 1 < heap->count && heap->items[child + 1]->at < heap->items[child]->at)
      child++;
    if (heap->items[child]->at >= item->at)
      break;
    put(heap, heap->items[child], index);
  }
  put(heap, item, index);
}

void heap_insert(Heap *heap, HeapItem *item) {
  if (heap->count == heap->capacity)
    resize(heap, heap->capacity ? 2 * heap->capacity : SMALLEST_CAPACITY);
  settle(heap, item, heap->count++);
}

void heap_remove(Heap *heap, HeapItem *item) {
  HeapItem *last = heap->items[--heap->count];
  if (last != item)
    settle(heap, last, item->index);
  if (heap->capacity > SMALLEST_CAPACITY && heap->count < heap->capacity / 4)
    resize(heap, heap->capacity / 2);
}

void heap_free(Heap *heap) {
  free(heap->items);
  *heap = (Heap){0};
}
