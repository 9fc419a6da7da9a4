// Changed bytes seldom leave JSON valid. This gives libFuzzer a change that does: it grafts a value or a member from
// a JSON line of one input into a JSON line of another.
#include "harness.h"

#include "json/builder.h"

#include <stdlib.h>

typedef struct Graft {
  const JsonNode *place;
  const JsonNode *scion;
  bool as_member; // `scion` is a key, to be added with its value to the object at `place`
} Graft;

static const JsonNode *pick_line(Slice rest, unsigned *seed, Slice *picked, Arena *arena) {
  const JsonNode *chosen = NULL;
  for (int count = 0; rest.length > 0;) {
    Slice line = fuzz_take_line(&rest);
    const JsonNode *value = fuzz_parse(arena, line);
    if (json_is(value, JSON_KIND_OBJECT) && rand_r(seed) % ++count == 0) {
      chosen = value;
      *picked = line;
    }
  }
  return chosen;
}

static const JsonNode *pick_node(const JsonNode *object, unsigned *seed) {
  return object + (size_t)rand_r(seed) % object->span;
}

static void copy(JsonBuilder *out, const JsonNode *node, const Graft *graft) {
  bool here = node == graft->place;
  if (node->kind < JSON_KIND_ARRAY || (here && !graft->as_member)) {
    json_build_value(out, here ? graft->scion : node);
    return;
  }
  size_t opened = json_build_open(out, node->kind);
  JSON_EACH_ITEM(child, node)
    copy(out, child, graft);
  if (here) {
    json_build_value(out, graft->scion);
    json_build_value(out, graft->scion + 1);
  }
  json_build_close(out, opened, node->length + here);
}

static void write_grafted(Buffer *out, const JsonNode *stock, const JsonNode *donor, unsigned *seed, Arena *arena) {
  Graft graft = {pick_node(stock, seed), pick_node(donor, seed), false};
  bool is_text = graft.scion->kind == JSON_KIND_STRING;
  // A string may be a key, which only a string can replace.
  for (const JsonNode *object = stock; !is_text && object < graft.place; object++)
    if (object->kind == JSON_KIND_OBJECT)
      JSON_EACH_MEMBER(key, object)
        graft.place += key == graft.place;
  graft.as_member = is_text && graft.place->kind == JSON_KIND_OBJECT && graft.scion + 1 < json_next(donor);
  JsonBuilder grafted = {.arena = arena};
  copy(&grafted, stock, &graft);
  json_write(out, grafted.nodes);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                                 uint8_t *out, size_t room, unsigned seed) {
  Arena arena = {0};
  Buffer text = {0};
  Slice input = {(const char *)first, first_size}, line;
  const JsonNode *donor = pick_line((Slice){(const char *)second, second_size}, &seed, &line, &arena);
  const JsonNode *stock = pick_line(input, &seed, &line, &arena);
  if (donor && stock) {
    size_t before = (size_t)(line.data - input.data);
    buffer_append(&text, (Slice){input.data, before});
    write_grafted(&text, stock, donor, &seed, &arena);
    buffer_append(&text, slice_skip(input, before + line.length));
  }
  size_t size = text.length <= room ? text.length : 0;
  memcpy(out, buffer_slice(&text).data, size);
  buffer_free(&text);
  arena_free(&arena);
  return size;
}
