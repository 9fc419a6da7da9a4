// Writes JSON piece by piece, for a source that has no nodes.
//
// Each piece ends with a separator: a colon after a key, else a comma. A container's last comma becomes its closing
// bracket, and json_emit_end takes the very last one back.
#pragma once

#include "base/buffer.h"
#include "json/node.h"

// Most texts are short, and two moves that overlap cost less than a call.
static inline char *json_copy_text(char *to, const char *from, size_t length) {
  if (length > 16) {
    memcpy(to, from, length);
  } else if (length >= 8) {
    memcpy(to, from, 8);
    memcpy(to + length - 8, from + length - 8, 8);
  } else if (length >= 4) {
    memcpy(to, from, 4);
    memcpy(to + length - 4, from + length - 4, 4);
  } else if (length > 0) {
    to[0] = from[0];
    to[length / 2] = from[length / 2];
    to[length - 1] = from[length - 1];
  }
  return to + length;
}

// Null, false or true.
static inline void json_emit_literal(Buffer *out, JsonKind kind) {
  if (kind == JSON_KIND_FALSE)
    buffer_append(out, SLICE("false,"));
  else
    buffer_append(out, kind == JSON_KIND_TRUE ? SLICE("true,") : SLICE("null,"));
}

static inline void json_emit_number(Buffer *out, Slice text) {
  *json_copy_text(buffer_reserve(out, text.length + 1), text.data, text.length) = ',';
  out->length += text.length + 1;
}

// `text` goes between the quotes as it is.
static inline void json_emit_verbatim(Buffer *out, Slice text, char separator) {
  char *to = buffer_reserve(out, text.length + 3);
  out->length += text.length + 3;
  *to = '"';
  to = json_copy_text(to + 1, text.data, text.length);
  to[0] = '"';
  to[1] = separator;
}

// `text` is UTF-8, and is escaped.
void json_emit_string(Buffer *out, Slice text, char separator);

static inline void json_emit_open(Buffer *out, JsonKind kind) {
  buffer_append_char(out, kind == JSON_KIND_ARRAY ? '[' : '{');
}

static inline void json_emit_close(Buffer *out, JsonKind kind, bool empty) {
  out->length -= !empty;
  char *to = buffer_reserve(out, 2);
  out->length += 2;
  to[0] = kind == JSON_KIND_ARRAY ? ']' : '}';
  to[1] = ',';
}

static inline void json_emit_end(Buffer *out) {
  out->length--;
}
