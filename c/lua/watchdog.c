#include "lua/watchdog.h"

#include <lauxlib.h>
#include <signal.h>
#include <unistd.h>

// Nothing else uses it, and its default is to be ignored.
#define WATCHDOG_SIGNAL SIGURG
#define STUCK_AFTER (200 * NANOS_MILLISECOND)

// A signal handler can be given no context. This model needs no allocation on first use.
static _Thread_local Watch *entered __attribute__((tls_model("initial-exec")));

void watch_enter(Watch *watch, lua_State *L) {
  if (!watch || watch->depth++ > 0)
    return;
  if (entered != watch) {
    entered = watch;
    watch->thread = gettid();
  }
  atomic_store_explicit(&watch->state, L, memory_order_relaxed);
  atomic_store_explicit(&watch->stretch, watch->stretch + 1, memory_order_release);
}

void watch_leave(Watch *watch) {
  if (!watch || --watch->depth > 0)
    return;
  uint64_t stretch = watch->stretch;
  atomic_store_explicit(&watch->stretch, stretch + 1, memory_order_release);
  atomic_signal_fence(memory_order_seq_cst);
  if (watch->condemned == stretch)
    lua_sethook(watch->state, NULL, 0, 0);
}

bool watch_is_condemned(const Watch *watch) {
  return watch && watch->stretch % 2 == 1 && watch->condemned == watch->stretch;
}

static void stop_running(lua_State *L, lua_Debug *frame) {
  (void)frame;
  luaL_where(L, 0);
  lua_pushliteral(L, "stopped: this code ran too long without waiting; shorten it, or raise handlerCpu");
  lua_concat(L, 2);
  lua_error(L);
}

static void on_signal(int number) {
  (void)number;
  // The stretch may have ended between the inspection and the signal.
  if (watch_is_condemned(entered))
    lua_sethook(entered->state, stop_running, LUA_MASKCOUNT, 1);
}

void watchdog_install(void) {
  sigaction(WATCHDOG_SIGNAL, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
}

bool watchdog_inspect(Watch *watch, Nanos interval, Nanos limit) {
  uint64_t stretch = watch->stretch;
  watch->seen_running = stretch % 2 == 1 && stretch == watch->seen ? watch->seen_running + interval : 0;
  watch->seen = stretch;
  if (watch->seen_running < limit)
    return false;
  watch->condemned = stretch;
  tgkill(getpid(), watch->thread, WATCHDOG_SIGNAL);
  return watch->seen_running >= limit + STUCK_AFTER;
}
