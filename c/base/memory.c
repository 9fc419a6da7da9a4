#include "base/memory.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGE_BLOCK = 128 * 1024, LARGEST_HEAP_BLOCK = 32 * 1024 * 1024, KEPT_BYTES = 2 * LARGEST_HEAP_BLOCK };

// Like malloc's own settings, these have no context to live in.
static bool keeps_large_blocks;
static _Thread_local enum { SETTLED, WAS_BUSY, BUSY } activity;

void memory_keep_large_blocks(void) {
  keeps_large_blocks = true;
  mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK);
  mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

static void free_a_block(size_t size) {
  void *volatile block = malloc(size);
  free(block);
}

// Left to itself, glibc keeps twice the largest block that it has seen freed. Untouched, this one costs no memory.
void memory_expect_large_blocks(void) {
  free_a_block(LARGEST_HEAP_BLOCK - LARGE_BLOCK);
}

void memory_give_back(void) {
  malloc_trim(0);
  if (!keeps_large_blocks)
    return;
  // glibc shortens a thread's heap only as a large block is freed there.
  mallopt(M_TRIM_THRESHOLD, LARGE_BLOCK);
  free_a_block(LARGE_BLOCK);
  mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

bool memory_has_gone_quiet(void) {
  bool quiet = activity == WAS_BUSY;
  activity = activity == BUSY ? WAS_BUSY : SETTLED;
  return quiet;
}

static void *checked(void *block, size_t size) {
  if (size >= LARGE_BLOCK)
    activity = BUSY;
  if (!block) {
    (void)fputs("moongate: out of memory\n", stderr);
    abort();
  }
  return block;
}

void *memory_alloc(size_t size) {
  return checked(malloc(size ? size : 1), size);
}

void *memory_zeroed(size_t size) {
  return checked(calloc(1, size ? size : 1), size);
}

void *memory_resize(void *block, size_t size) {
  void *resized = checked(realloc(block, size ? size : 1), size);
  // It now has a mapping of its own, and the heap would keep the room that it outgrew, which may be as large again.
  if (size >= LARGEST_HEAP_BLOCK)
    memory_give_back();
  return resized;
}
