#include "mapping/names.h"

#include "base/memory.h"

// Most names differ in length or in their first byte, which spares a call.
static inline int compare_names(Slice a, Slice b) {
  if (a.length != b.length)
    return a.length < b.length ? -1 : 1;
  if (a.length == 0)
    return 0;
  if (a.data[0] != b.data[0])
    return (unsigned char)a.data[0] - (unsigned char)b.data[0];
  return memcmp(a.data, b.data, a.length);
}

static int compare_entries(const void *a, const void *b) {
  return compare_names(((const NamesEntry *)a)->name, ((const NamesEntry *)b)->name);
}

static inline uint64_t length_bit(Slice name) {
  return UINT64_C(1) << (name.length % 64);
}

Names names_make(NamesEntry *entries, size_t count) {
  Names names = {entries, count, 0};
  qsort(entries, count, sizeof *entries, compare_entries);
  for (size_t i = 0; i < count; i++)
    names.lengths |= length_bit(entries[i].name);
  return names;
}

static inline size_t search(const Names *names, Slice name) {
  if (!(names->lengths & length_bit(name)))
    return NAMES_MISSING;
  for (size_t low = 0, high = names->count; low < high;) {
    size_t middle = (low + high) / 2;
    int order = compare_names(name, names->entries[middle].name);
    if (order == 0)
      return names->entries[middle].position;
    if (order < 0)
      high = middle;
    else
      low = middle + 1;
  }
  return NAMES_MISSING;
}

size_t names_find(const Names *names, Slice name) {
  return search(names, name);
}

const JsonNode *names_collect(const Names *names, const JsonNode *object, const JsonNode **values, Arena *scratch) {
  const JsonNode *other = NULL;
  JSON_EACH_MEMBER(key, object) {
    Slice name = key->form == JSON_FORM_ESCAPED ? json_text(scratch, key) : (Slice){key->text, key->length};
    size_t position = search(names, name);
    if (position != NAMES_MISSING)
      values[position] = key + 1;
    else if (!other)
      other = key;
  }
  return other;
}

void node_slots_open(NodeSlots *slots, size_t count) {
  enum { USUAL = 8 };
  size_t size = count * sizeof(void *);
  slots->values = count > COUNT_OF(slots->few) ? (const JsonNode **)memory_alloc(size) : slots->few;
  // A size known here compiles to a few stores.
  if (count <= USUAL)
    memset((void *)slots->few, 0, USUAL * sizeof(void *));
  else
    memset((void *)slots->values, 0, size);
}
