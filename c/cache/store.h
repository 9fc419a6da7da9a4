// The memory backend. One store serves all threads, and it never waits.
#pragma once

#include "cache/backend.h"

// It holds nothing until it is given limits.
Backend *store_create(const Clock *clock, CacheFigures *figures);
void store_destroy(Backend *backend);

// Evicts whatever is over them.
void store_set_limits(Backend *backend, CacheLimits limits);

typedef struct StoreUsage {
  size_t entries;
  size_t bytes;
  size_t peeks; // that found an entry; counted here so that hits share no counter
} StoreUsage;

StoreUsage store_usage(Backend *backend);
