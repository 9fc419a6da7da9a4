#include "mapping/description.h"

Slice description_text(Arena *arena, const JsonNode *description, const char *key) {
  return arena_copy(arena, json_text(arena, json_member(description, slice_of(key))));
}

// A copy of a whole value that borrows nothing.
static const JsonNode *keep(Arena *arena, const JsonNode *value) {
  size_t count = (size_t)(json_next(value) - value);
  JsonNode *nodes = memcpy(arena_alloc(arena, count * sizeof *value), value, count * sizeof *value);
  for (JsonNode *node = nodes; node < nodes + count; node++)
    if (node->kind == JSON_KIND_NUMBER || node->kind == JSON_KIND_STRING)
      node->text = arena_copy(arena, (Slice){node->text, node->length}).data;
  return nodes;
}

const JsonNode *description_value(Arena *arena, const JsonNode *description, const char *key) {
  const JsonNode *value = json_member(description, slice_of(key));
  return value ? keep(arena, value) : NULL;
}

bool description_flag(const JsonNode *description, const char *key) {
  return json_is(json_member(description, slice_of(key)), JSON_KIND_TRUE);
}

size_t description_choice(const JsonNode *description, const char *key, const char *const *words, size_t count) {
  const JsonNode *word = json_member(description, slice_of(key));
  for (size_t i = 0; i < count; i++)
    if (json_text_equal(word, slice_of(words[i])))
      return i;
  return 0;
}
