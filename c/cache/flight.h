// Single flight: one run of a job serves every caller, on any thread, who asks for the same key while it runs.
#pragma once

#include "base/generation.h"
#include "base/pending.h"

typedef struct Flights Flights;

Flights *flights_create(void);
// Every generation that used it has ended.
void flights_destroy(Flights *flights);

typedef struct FlightPlan {
  const Digest *key; // NULL for a flight that nobody may join
  Job *job;          // taken over, also if it is not needed
  Nanos deadline;
} FlightPlan;

// Joins the key's flight and returns true, or starts one on the generation's loop. Either way `pending` is begun, and
// is finished later on that loop. A flight is cancelled with its last waiter, unless some caller's `pending` was NULL
// and the generation is not stopping.
bool flights_join(Flights *flights, Generation *generation, FlightPlan plan, Pending *pending);
