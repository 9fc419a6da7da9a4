// Locks for sections so short that spinning for a moment is cheaper than sleeping.
#pragma once

#include <pthread.h>

static inline void lock_init(pthread_mutex_t *lock) {
  *lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}
