// What the files of this layer know about a Cache.
#pragma once

#include "cache/backend.h"
#include "cache/flight.h"

// The process's side of a named cache. Each member locks itself.
typedef struct SharedCache {
  Shared shared;
  Backend *memory; // kept empty while the cache is in Redis
  atomic_bool in_memory;
  Flights *flights;
  CacheFigures figures;
  // How many fills have ended, by the first byte of their keys.
  atomic_uint fills[UINT8_MAX + 1];
} SharedCache;

struct Cache {
  Generation *generation;
  SharedCache *shared;
  Backend *backend;
  CacheLimits memory_limits;
  struct Redis *redis; // NULL for a cache in memory
};

// Writes the partition's `count + 1` steps.
Path cache_trace_path(CachePartition partition, Digest *steps);
