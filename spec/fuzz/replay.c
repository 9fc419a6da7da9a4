// Usage: moongate-fuzz --target=NAME FILE...
// Stands in for libFuzzer: runs the target once on each file, whose name it prints first.
#include "harness.h"

#include <stdio.h>

int main(int count, char **arguments) {
  LLVMFuzzerInitialize(&count, &arguments);
  for (int i = 2; i < count; i++) {
    puts(arguments[i]);
    fflush(stdout);
    Arena arena = {0};
    Slice input = fuzz_read_file(&arena, arguments[i]);
    LLVMFuzzerTestOneInput((const uint8_t *)input.data, input.length);
    arena_free(&arena);
  }
  return 0;
}
