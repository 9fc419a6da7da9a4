#include "client/mcp/keeper.h"

#include "base/memory.h"
#include "client/mcp/errand.h"

#include <stdlib.h>

enum { MAX_CLOSING = 32 };
// The longest that closing sessions delays a stop.
#define FAREWELL_TIME NANOS_SECOND

typedef struct Closing {
  Pending pending;
  McpKeeper *keeper;
} Closing;

static void on_closed(Pending *pending, Result *result);

static void close_more(McpKeeper *keeper) {
  McpEndpoint *endpoint = keeper->endpoint;
  Nanos now = mcp_endpoint_now(endpoint);
  Nanos deadline = keeper->retired ? keeper->farewell_ends : now + MCP_ERRAND_TIMEOUT;
  McpSession *session;
  while (now < deadline && keeper->closing < MAX_CLOSING && (session = mcp_pool_take_closing(endpoint->pool))) {
    Closing *closing = memory_alloc(sizeof *closing);
    *closing = (Closing){.pending.done = on_closed, .keeper = keeper};
    keeper->closing++;
    mcp_errand_start(endpoint, session, SLICE_NONE, deadline, &closing->pending);
    mcp_session_free(session);
  }
}

// A server may refuse to close a session, and there is nothing to do about that.
static void on_closed(Pending *pending, Result *result) {
  Closing *closing = CONTAINER_OF(pending, Closing, pending);
  McpKeeper *keeper = closing->keeper;
  free(closing);
  result_release(result);
  keeper->closing--;
  close_more(keeper);
}

static void start_closing(McpKeeper *keeper) {
  keeper->farewell_ends = mcp_endpoint_now(keeper->endpoint) + FAREWELL_TIME;
  close_more(keeper);
}

static void sweep(Timer *timer) {
  McpKeeper *keeper = CONTAINER_OF(timer, McpKeeper, sweep);
  McpEndpoint *endpoint = keeper->endpoint;
  Nanos next = mcp_pool_drop_idle(endpoint->pool, mcp_endpoint_now(endpoint), keeper->idle);
  if (next != NANOS_FOREVER)
    timer_set(timer, endpoint->generation->loop, next, sweep);
  start_closing(keeper);
}

// Sessions from before a reload go idle too, whether or not this generation is ever called.
static void on_start(void *argument) {
  McpKeeper *keeper = argument;
  sweep(&keeper->sweep);
}

static void leave(void *argument) {
  McpKeeper *keeper = argument;
  timer_stop(&keeper->sweep);
  if (!keeper->retired)
    mcp_pool_leave(keeper->endpoint->pool);
  keeper->retired = true;
}

static void on_retire(void *keeper) {
  leave(keeper);
  start_closing(keeper);
}

void mcp_keeper_init(McpKeeper *keeper, McpEndpoint *endpoint, Nanos idle) {
  *keeper = (McpKeeper){.endpoint = endpoint, .idle = idle};
  generation_on_start(endpoint->generation, on_start, keeper);
  generation_on_retire(endpoint->generation, on_retire, keeper);
  generation_on_end(endpoint->generation, leave, keeper);
}

void mcp_keeper_let_go(McpKeeper *keeper, McpSlot *slot) {
  if (mcp_pool_let_go(keeper->endpoint->pool, slot))
    start_closing(keeper);
  if (!keeper->sweep.loop && !keeper->retired)
    sweep(&keeper->sweep);
}
