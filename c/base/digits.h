// Whole numbers to and from decimal text.
#pragma once

#include "base/slice.h"

#include <stdint.h>

// Room for any int64_t, and for a sign before any size that one can have.
enum { DIGITS_SIZE = 20 };

// The text is somewhere in `room`. With `negative`, a size of 0 gives "-0".
static inline Slice digits_of_size(char room[DIGITS_SIZE], uint64_t size, bool negative) {
  char *end = room + DIGITS_SIZE, *at = end;
  do
    *--at = (char)('0' + size % 10);
  while (size /= 10);
  if (negative)
    *--at = '-';
  return (Slice){at, (size_t)(end - at)};
}

static inline Slice digits_of(char room[DIGITS_SIZE], int64_t value) {
  return digits_of_size(room, value < 0 ? 0 - (uint64_t)value : (uint64_t)value, value < 0);
}

// The number that 1 to 18 digits spell; -1 for any other text.
static inline int64_t digits_parse(Slice text) {
  if (text.length == 0 || text.length > 18)
    return -1;
  int64_t number = 0;
  for (size_t i = 0; i < text.length; i++) {
    if (text.data[i] < '0' || text.data[i] > '9')
      return -1;
    number = number * 10 + (text.data[i] - '0');
  }
  return number;
}
