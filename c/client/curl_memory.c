// Every block is malloc's own and has no header, so any thread may free or resize it.
#include "client/curl_memory.h"

#include <curl/curl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

// glibc's blocks hold 8 bytes more than a multiple of 16.
enum { STEP = 16, SLACK = 8, RANK_COUNT = 160, KEPT_BYTES = 1024 * 1024 };

typedef struct Block {
  struct Block *next;
} Block;

typedef struct Spares {
  unsigned transports;
  size_t bytes;
  Block *lists[RANK_COUNT]; // a block of rank N holds at least N * STEP + SLACK bytes
} Spares;

// libcurl gives its allocator no context.
static _Thread_local Spares spares;

static void *allocate(size_t size) {
  size_t rank = size > STEP ? (size - SLACK - 1) / STEP + 1 : 1;
  Block *block = rank < RANK_COUNT ? spares.lists[rank] : NULL;
  if (!block)
    return malloc(size);
  spares.lists[rank] = block->next;
  spares.bytes -= rank * STEP;
  return block;
}

static void release(void *memory) {
  if (!memory)
    return;
  size_t rank = (malloc_usable_size(memory) - SLACK) / STEP;
  if (rank == 0 || rank >= RANK_COUNT || !spares.transports || spares.bytes > KEPT_BYTES) {
    free(memory);
    return;
  }
  Block *block = memory;
  block->next = spares.lists[rank];
  spares.lists[rank] = block;
  spares.bytes += rank * STEP;
}

static void *allocate_zeroed(size_t count, size_t size) {
  size_t total;
  void *memory = __builtin_mul_overflow(count, size, &total) ? NULL : allocate(total);
  return memory ? memset(memory, 0, total) : NULL;
}

static char *duplicate(const char *text) {
  size_t size = strlen(text) + 1;
  char *copy = allocate(size);
  return copy ? memcpy(copy, text, size) : NULL;
}

void curl_memory_begin(void) {
  // Never undone: another transport, or the program that loaded the Lua module, may be using libcurl.
  curl_global_init_mem(CURL_GLOBAL_DEFAULT, allocate, release, realloc, duplicate, allocate_zeroed);
  spares.transports++;
}

void curl_memory_end(void) {
  if (--spares.transports > 0)
    return;
  for (size_t rank = 0; rank < RANK_COUNT; rank++)
    for (Block *block = spares.lists[rank], *next; block; block = next) {
      next = block->next;
      free(block);
    }
  spares = (Spares){0};
}
