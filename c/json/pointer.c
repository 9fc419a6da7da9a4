#include "base/digits.h"
#include "json/json.h"

static Slice unescape_step(Arena *arena, Slice step) {
  char *name = arena_alloc(arena, step.length), *to = name;
  for (size_t i = 0; i < step.length; i++) {
    if (step.data[i] != '~')
      *to++ = step.data[i];
    else if (++i < step.length && (step.data[i] == '0' || step.data[i] == '1'))
      *to++ = step.data[i] == '0' ? '~' : '/';
    else
      return SLICE_NONE;
  }
  return (Slice){name, (size_t)(to - name)};
}

bool json_pointer_parse(Arena *arena, Slice text, JsonPointer *pointer) {
  if (text.length > 0 && (text.data[0] != '/' || !json_is_utf8(text)))
    return false;
  size_t count = 0;
  for (size_t i = 0; i < text.length; i++)
    count += text.data[i] == '/';
  Slice *steps = ARENA_ARRAY(arena, Slice, count);
  Slice rest = slice_skip(text, count > 0);
  for (size_t i = 0; i < count; i++) {
    steps[i] = unescape_step(arena, slice_cut(&rest, '/'));
    if (!steps[i].data)
      return false;
  }
  *pointer = (JsonPointer){arena_copy(arena, text), steps, count};
  return true;
}

size_t json_parse_index(Slice step) {
  if (step.length > 9 || (step.length > 1 && step.data[0] == '0'))
    return SIZE_MAX;
  int64_t index = digits_parse(step);
  return index < 0 ? SIZE_MAX : (size_t)index;
}

const JsonNode *json_pointer_find(const JsonNode *root, const JsonPointer *pointer) {
  const JsonNode *node = root;
  for (size_t i = 0; node && i < pointer->count; i++) {
    Slice step = pointer->steps[i];
    node = node->kind == JSON_KIND_ARRAY ? json_item(node, json_parse_index(step)) : json_member(node, step);
  }
  return node;
}
