#include "json/builder.h"

enum { FIRST_CAPACITY = 16 };

__attribute__((noinline)) static void grow(JsonBuilder *builder, size_t extra) {
  size_t capacity = builder->capacity ? builder->capacity * 2 : FIRST_CAPACITY;
  if (capacity < builder->count + extra)
    capacity = builder->count + extra;
  builder->nodes =
      arena_grow(builder->arena, builder->nodes, builder->capacity * sizeof(JsonNode), capacity * sizeof(JsonNode));
  builder->capacity = capacity;
}

static inline JsonNode *add(JsonBuilder *builder, size_t count) {
  if (builder->capacity - builder->count < count)
    grow(builder, count);
  builder->count += count;
  return builder->nodes + builder->count - count;
}

static inline void add_text(JsonBuilder *builder, JsonKind kind, JsonForm form, Slice text) {
  JsonNode *node = add(builder, 1);
  node->text = text.data;
  node->length = (uint32_t)text.length;
  node->kind = kind;
  node->form = form;
}

void json_build_literal(JsonBuilder *builder, JsonKind kind) {
  add_text(builder, kind, JSON_FORM_PLAIN, SLICE_NONE);
}

void json_build_string(JsonBuilder *builder, Slice text) {
  add_text(builder, JSON_KIND_STRING, JSON_FORM_LITERAL, text.data ? text : SLICE(""));
}

void json_build_plain_string(JsonBuilder *builder, Slice text) {
  add_text(builder, JSON_KIND_STRING, JSON_FORM_PLAIN, text);
}

void json_build_number(JsonBuilder *builder, Slice text) {
  add_text(builder, JSON_KIND_NUMBER, JSON_FORM_PLAIN, text);
}

void json_build_value(JsonBuilder *builder, const JsonNode *value) {
  size_t count = (size_t)(json_next(value) - value);
  memcpy(add(builder, count), value, count * sizeof *value);
}

size_t json_build_open(JsonBuilder *builder, JsonKind kind) {
  add_text(builder, kind, JSON_FORM_PLAIN, SLICE_NONE);
  return builder->count - 1;
}

void json_build_close(JsonBuilder *builder, size_t opened, size_t length) {
  builder->nodes[opened].span = builder->count - opened;
  builder->nodes[opened].length = (uint32_t)length;
}
