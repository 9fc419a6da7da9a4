// A table of small counters in the order of their last touch, at about 44 bytes each. It takes no locks.
// A zeroed Tallies is empty and ready. Adding or removing moves every Tally, but their numbers stay.
#pragma once

#include "base/clock.h"
#include "base/digest.h"

// The start of a digest that has a secret salt, so that nobody can aim at a bucket or at another's counter.
typedef struct TallyKey {
  uint32_t words[3];
} TallyKey;

typedef struct Tally {
  Nanos at;
  uint32_t count;
  uint32_t owner; // for the caller: a number in another table, or 0
  TallyKey key;
  uint32_t chain, older, newer;
} Tally;

typedef struct Tallies {
  Tally *all; // by number; number 0 closes the ring of `older` and `newer`
  uint32_t *buckets;
  uint32_t capacity; // of both
  uint32_t used;     // the highest number given out
  uint32_t spare;    // a chain of numbers to give again
  size_t count;
} Tallies;

// NULL if there is none.
Tally *tallies_find(const Tallies *tallies, TallyKey key);
Tally *tallies_oldest(const Tallies *tallies);

// Adds the newest, at zero. The key is not yet in the table.
Tally *tallies_add(Tallies *tallies, TallyKey key);
// Makes it the newest.
void tallies_touch(Tallies *tallies, Tally *tally);
void tallies_remove(Tallies *tallies, Tally *tally);
void tallies_free(Tallies *tallies);

static inline uint32_t tallies_number(const Tallies *tallies, const Tally *tally) {
  return (uint32_t)(tally - tallies->all);
}
