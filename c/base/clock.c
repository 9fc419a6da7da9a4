#include "base/clock.h"

#include <time.h>

static Nanos read_clock(clockid_t id) {
  struct timespec now;
  clock_gettime(id, &now);
  return now.tv_sec * NANOS_SECOND + now.tv_nsec;
}

Clock clock_manual(void) {
  Nanos now = read_clock(CLOCK_MONOTONIC);
  // A whole second, so that a spec's arithmetic on mg.now() is exact.
  Nanos unix_now = read_clock(CLOCK_REALTIME) / NANOS_SECOND * NANOS_SECOND;
  return (Clock){.manual = true, .now = now, .unix_offset = unix_now - now};
}

Nanos clock_now(const Clock *clock) {
  return clock->manual ? clock->now : read_clock(CLOCK_MONOTONIC);
}

Nanos clock_unix(const Clock *clock) {
  return clock->manual ? clock->now + clock->unix_offset : read_clock(CLOCK_REALTIME);
}

Nanos nanos_from_seconds(double seconds) {
  double nanos = seconds * (double)NANOS_SECOND;
  if (!(nanos < (double)NANOS_FOREVER))
    return NANOS_FOREVER;
  if (nanos <= -(double)NANOS_FOREVER)
    return -NANOS_FOREVER;
  return (Nanos)(nanos < 0 ? nanos - 0.5 : nanos + 0.5);
}
