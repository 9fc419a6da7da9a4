// Each value is written with a comma after it, and a container's last comma becomes its closing bracket.
#include "json/json.h"

#include "base/text.h"

#include <stdlib.h>

static void write_list(Buffer *out, const JsonNode *list, bool sorted);
static void write_object(Buffer *out, const JsonNode *object, bool sorted);

// Most texts are short, and two moves that overlap cost less than a call.
static inline char *put_text(char *to, const char *from, size_t length) {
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

static inline void write_text(Buffer *out, Slice text, bool quoted, char separator) {
  char *to = buffer_reserve(out, text.length + 3);
  if (quoted)
    *to++ = '"';
  to = put_text(to, text.data, text.length);
  if (quoted)
    *to++ = '"';
  *to++ = separator;
  out->length = (size_t)(to - out->data);
}

static void write_literal(Buffer *out, Slice text) {
  // The vector check of UTF-8 is the quicker one only for a longer text.
  if (text.length < 16 || text_is_plain(text) || !json_is_utf8(text)) {
    text_append_quoted(out, text);
    return;
  }
  buffer_append_char(out, '"');
  text_append_escaped(out, text);
  buffer_append_char(out, '"');
}

// Gives equal strings one spelling. Halves of surrogate pairs all read as U+FFFD, yet differ, so they keep their own.
__attribute__((noinline)) static void write_respelled(Buffer *out, const JsonNode *string) {
  Arena arena = {0};
  Slice text = json_text(&arena, string);
  if (string->form == JSON_FORM_ESCAPED &&
      memmem(text.data, text.length, TEXT_REPLACEMENT, sizeof TEXT_REPLACEMENT - 1))
    json_write(out, string);
  else
    write_literal(out, text);
  arena_free(&arena);
}

__attribute__((noinline)) static void write_respelled_number(Buffer *out, const JsonNode *number) {
  Arena arena = {0};
  Slice digits = json_integer_text(&arena, number);
  write_text(out, digits.data ? digits : (Slice){number->text, number->length}, false, ',');
  arena_free(&arena);
}

__attribute__((always_inline)) static inline void write_string(Buffer *out, const JsonNode *string, bool sorted,
                                                               char separator) {
  if (string->form == JSON_FORM_PLAIN || (string->form == JSON_FORM_ESCAPED && !sorted)) {
    write_text(out, (Slice){string->text, string->length}, true, separator);
  } else {
    write_respelled(out, string);
    buffer_append_char(out, separator);
  }
}

__attribute__((always_inline)) static inline void write_value(Buffer *out, const JsonNode *node, bool sorted) {
  if (node->kind == JSON_KIND_STRING)
    write_string(out, node, sorted, ',');
  else if (node->kind == JSON_KIND_NUMBER && sorted)
    write_respelled_number(out, node);
  else if (node->kind == JSON_KIND_NUMBER)
    write_text(out, (Slice){node->text, node->length}, false, ',');
  else if (node->kind == JSON_KIND_OBJECT)
    write_object(out, node, sorted);
  else if (node->kind == JSON_KIND_ARRAY)
    write_list(out, node, sorted);
  else if (node->kind == JSON_KIND_NULL)
    buffer_append(out, SLICE("null,"));
  else if (node->kind == JSON_KIND_TRUE)
    buffer_append(out, SLICE("true,"));
  else
    buffer_append(out, SLICE("false,"));
}

typedef struct NamedKey {
  Slice name;
  const JsonNode *key;
} NamedKey;

static int compare_names(const void *first, const void *second) {
  Slice a = ((const NamedKey *)first)->name, b = ((const NamedKey *)second)->name;
  size_t shared = a.length < b.length ? a.length : b.length;
  int order = shared ? memcmp(a.data, b.data, shared) : 0;
  return order ? order : (a.length > b.length) - (a.length < b.length);
}

static void sort_keys(Arena *arena, const JsonNode **keys, size_t count) {
  NamedKey *named = ARENA_ARRAY(arena, NamedKey, count);
  for (size_t i = 0; i < count; i++)
    named[i] = (NamedKey){json_text(arena, keys[i]), keys[i]};
  qsort(named, count, sizeof *named, compare_names);
  for (size_t i = 0; i < count; i++)
    keys[i] = named[i].key;
}

__attribute__((noinline)) static void write_chosen_members(Buffer *out, const JsonNode *object, bool sorted) {
  ARENA_ON_STACK(arena, 256);
  size_t count;
  const JsonNode **keys = json_keys(&arena, object, &count);
  if (sorted)
    sort_keys(&arena, keys, count);
  for (size_t i = 0; i < count; i++) {
    write_string(out, keys[i], sorted, ':');
    write_value(out, keys[i] + 1, sorted);
  }
  arena_free(&arena);
}

static void close_container(Buffer *out, const JsonNode *container, char bracket) {
  out->length -= container->span > 1;
  char *to = buffer_reserve(out, 2);
  to[0] = bracket;
  to[1] = ',';
  out->length += 2;
}

static void write_list(Buffer *out, const JsonNode *list, bool sorted) {
  buffer_append_char(out, '[');
  JSON_EACH_ITEM(item, list) {
    write_value(out, item, sorted);
  }
  close_container(out, list, ']');
}

static void write_object(Buffer *out, const JsonNode *object, bool sorted) {
  buffer_append_char(out, '{');
  if (object->length > 1 && (sorted || json_may_repeat_keys(object))) {
    write_chosen_members(out, object, sorted);
  } else {
    JSON_EACH_MEMBER(key, object) {
      write_string(out, key, sorted, ':');
      write_value(out, key + 1, sorted);
    }
  }
  close_container(out, object, '}');
}

static void write_whole(Buffer *out, const JsonNode *node, bool sorted) {
  static const JsonNode NULL_NODE = {.kind = JSON_KIND_NULL};
  write_value(out, node ? node : &NULL_NODE, sorted);
  out->length--;
}

void json_write(Buffer *out, const JsonNode *node) {
  write_whole(out, node, false);
}

void json_write_sorted(Buffer *out, const JsonNode *node) {
  write_whole(out, node, true);
}
