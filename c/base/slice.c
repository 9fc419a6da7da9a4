#include "base/slice.h"

static char lower(char byte) {
  return (char)(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
}

bool slice_bytes_equal_folded(const char *a, const char *b, size_t length) {
  for (size_t i = 0; i < length; i++)
    if (lower(a[i]) != lower(b[i]))
      return false;
  return true;
}
