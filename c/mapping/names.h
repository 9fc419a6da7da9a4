// A fixed set of names, for picking the wanted members out of an object in one pass, however wide either is.
#pragma once

#include "json/json.h"

#include <stdlib.h>

#define NAMES_MISSING SIZE_MAX

typedef struct NamesEntry {
  Slice name;
  size_t position; // what the set's owner knows the name by
} NamesEntry;

typedef struct Names {
  const NamesEntry *entries;
  size_t count;
  uint64_t filter; // a bit for each name's length and first byte: most other names fail this first test
  const struct NamesBucket *buckets; // open addressing, at most half full
  unsigned shift;
} Names;

// Keeps `entries`. No name is there twice.
Names names_make(Arena *arena, const NamesEntry *entries, size_t count);
// The name's position, or NAMES_MISSING.
size_t names_find(const Names *names, Slice name);

// Sets `values[position]` for each member of `object` whose name is in the set. Returns the first other key, if any.
const JsonNode *names_collect(const Names *names, const JsonNode *object, const JsonNode **values, Arena *scratch);

// Room for some values, each NULL at first: on the stack unless they are many.
typedef struct NodeSlots {
  const JsonNode **values;
  const JsonNode *few[32];
} NodeSlots;

void node_slots_open(NodeSlots *slots, size_t count);

static inline void node_slots_close(NodeSlots *slots) {
  if (slots->values != slots->few)
    free((void *)slots->values);
}
