#include "cache/tally.h"

#include "base/memory.h"

#include <stdlib.h>

enum { SMALLEST_CAPACITY = 16, LARGE_CAPACITY = 64 * 1024 };

static uint32_t *bucket_of(const Tallies *tallies, TallyKey key) {
  return &tallies->buckets[key.words[0] & (tallies->capacity - 1)];
}

static void chain(Tallies *tallies, uint32_t number) {
  uint32_t *bucket = bucket_of(tallies, tallies->all[number].key);
  tallies->all[number].chain = *bucket;
  *bucket = number;
}

// No number is spare.
static void grow(Tallies *tallies) {
  tallies->capacity = tallies->capacity ? 2 * tallies->capacity : SMALLEST_CAPACITY;
  tallies->all = memory_resize(tallies->all, tallies->capacity * sizeof(Tally));
  if (tallies->used == 0)
    tallies->all[0] = (Tally){0};
  free(tallies->buckets);
  tallies->buckets = memory_zeroed(tallies->capacity * sizeof(uint32_t));
  for (uint32_t number = 1; number <= tallies->used; number++)
    chain(tallies, number);
  // The heap would keep the outgrown arrays, which together are as large as the new one.
  if (tallies->capacity >= LARGE_CAPACITY)
    memory_give_back();
}

static void leave_ring(Tallies *tallies, const Tally *tally) {
  tallies->all[tally->older].newer = tally->newer;
  tallies->all[tally->newer].older = tally->older;
}

static void enter_ring(Tallies *tallies, Tally *tally) {
  tally->older = tallies->all[0].older;
  tally->newer = 0;
  tallies->all[tally->older].newer = tallies->all[0].older = tallies_number(tallies, tally);
}

Tally *tallies_find(const Tallies *tallies, TallyKey key) {
  uint32_t number = tallies->count > 0 ? *bucket_of(tallies, key) : 0;
  while (number && memcmp(&tallies->all[number].key, &key, sizeof key) != 0)
    number = tallies->all[number].chain;
  return number ? &tallies->all[number] : NULL;
}

Tally *tallies_oldest(const Tallies *tallies) {
  return tallies->count > 0 ? &tallies->all[tallies->all[0].newer] : NULL;
}

Tally *tallies_add(Tallies *tallies, TallyKey key) {
  uint32_t number = tallies->spare;
  if (number) {
    tallies->spare = tallies->all[number].chain;
  } else {
    if (tallies->used + 1 >= tallies->capacity)
      grow(tallies);
    number = ++tallies->used;
  }
  Tally *tally = &tallies->all[number];
  *tally = (Tally){.key = key};
  chain(tallies, number);
  enter_ring(tallies, tally);
  tallies->count++;
  return tally;
}

void tallies_touch(Tallies *tallies, Tally *tally) {
  leave_ring(tallies, tally);
  enter_ring(tallies, tally);
}

void tallies_remove(Tallies *tallies, Tally *tally) {
  uint32_t number = tallies_number(tallies, tally);
  uint32_t *link = bucket_of(tallies, tally->key);
  while (*link != number)
    link = &tallies->all[*link].chain;
  *link = tally->chain;
  leave_ring(tallies, tally);
  tally->chain = tallies->spare;
  tallies->spare = number;
  if (--tallies->count == 0 && tallies->capacity > SMALLEST_CAPACITY)
    tallies_free(tallies);
}

void tallies_free(Tallies *tallies) {
  free(tallies->all);
  free(tallies->buckets);
  *tallies = (Tallies){0};
}
