#include "base/buffer.h"

#include "base/digits.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST_CAPACITY = 192 };

void buffer_grow(Buffer *buffer, size_t extra) {
  size_t capacity = buffer->capacity ? buffer->capacity * 2 : SMALLEST_CAPACITY;
  if (capacity < buffer->length + extra)
    capacity = buffer->length + extra;
  buffer->data = memory_resize(buffer->data, capacity + 1); // for the NUL of buffer_string
  buffer->capacity = capacity;
}

void buffer_free(Buffer *buffer) {
  free(buffer->data);
  *buffer = (Buffer){0};
}

void buffer_append_integer(Buffer *buffer, int64_t value) {
  char room[DIGITS_SIZE];
  buffer_append(buffer, digits_of(room, value));
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  buffer_vprintf(buffer, format, arguments);
  va_end(arguments);
}

void buffer_vprintf(Buffer *buffer, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  char *end = buffer_reserve(buffer, 1);
  size_t room = buffer->capacity - buffer->length;
  int length = vsnprintf(end, room, format, arguments);
  if (length > 0 && (size_t)length >= room)
    length = vsnprintf(buffer_reserve(buffer, (size_t)length + 1), (size_t)length + 1, format, again);
  if (length > 0)
    buffer->length += (size_t)length;
  va_end(again);
}

const char *buffer_string(Buffer *buffer) {
  *buffer_reserve(buffer, 0) = '\0';
  return buffer->data;
}

void buffer_consume(Buffer *buffer, size_t count) {
  buffer->length -= count;
  if (count > 0 && buffer->length > 0)
    memmove(buffer->data, buffer->data + count, buffer->length);
}
