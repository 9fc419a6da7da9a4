// Growable bytes. A zeroed Buffer is empty and ready.
#pragma once

#include "base/slice.h"

#include <stdarg.h>
#include <stdint.h>

typedef struct Buffer {
  char *data;
  size_t length;
  size_t capacity;
} Buffer;

__attribute__((noinline)) void buffer_grow(Buffer *buffer, size_t extra);
void buffer_free(Buffer *buffer);

// Makes room for `extra` bytes and returns where they go. The caller adds what it wrote to `length`.
static inline char *buffer_reserve(Buffer *buffer, size_t extra) {
  if (!buffer->data || buffer->capacity - buffer->length < extra)
    buffer_grow(buffer, extra);
  return buffer->data + buffer->length;
}

static inline void buffer_append(Buffer *buffer, Slice bytes) {
  if (bytes.length == 0)
    return;
  memcpy(buffer_reserve(buffer, bytes.length), bytes.data, bytes.length);
  buffer->length += bytes.length;
}

static inline void buffer_append_char(Buffer *buffer, char byte) {
  *buffer_reserve(buffer, 1) = byte;
  buffer->length++;
}

// Never absent, even for a buffer that holds nothing.
static inline Slice buffer_slice(const Buffer *buffer) {
  return (Slice){buffer->data ? buffer->data : "", buffer->length};
}

void buffer_append_integer(Buffer *buffer, int64_t value);
__attribute__((format(printf, 2, 3))) void buffer_printf(Buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(Buffer *buffer, const char *format, va_list arguments);

// The contents as a C string, valid until the next change.
const char *buffer_string(Buffer *buffer);

// Drops the first `count` bytes.
void buffer_consume(Buffer *buffer, size_t count);
