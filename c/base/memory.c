#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

static void *checked(void *block) {
  if (!block) {
    (void)fputs("moongate: out of memory\n", stderr);
    abort();
  }
  return block;
}

void *memory_alloc(size_t size) {
  return checked(malloc(size ? size : 1));
}

void *memory_zeroed(size_t size) {
  return checked(calloc(1, size ? size : 1));
}

void *memory_resize(void *block, size_t size) {
  return checked(realloc(block, size ? size : 1));
}
