#include "client/mcp/errand.h"

#include "base/memory.h"
#include "client/mcp/message.h"

#include <stdlib.h>

enum { MAX_REPLY_BYTES = 64 * 1024 };

typedef struct Errand {
  McpEndpoint *endpoint;
  Pending *pending; // NULL if nobody waits
  GenerationWork work;
  Transfer transfer;
  Arena arena;
} Errand;

static void destroy(void *work) {
  Errand *errand = work;
  McpEndpoint *endpoint = errand->endpoint;
  endpoint->unattended -= errand->pending == NULL;
  mcp_endpoint_cancel(endpoint, &errand->transfer);
  transfer_free(&errand->transfer);
  arena_free(&errand->arena);
  generation_unpin(endpoint->generation, &errand->work);
  free(errand);
}

static void finish(Errand *errand, Result *result) {
  Pending *pending = errand->pending;
  destroy(errand);
  pending_offer(pending, result);
}

static void on_done(Transfer *transfer, Result *failure) {
  Result *result = failure;
  if (!result)
    result = transfer->status / 100 == 2 ? result_of_json(SLICE("")) : mcp_message_refusal(transfer);
  finish(CONTAINER_OF(transfer, Errand, transfer), result);
}

static void on_abort(GenerationWork *work) {
  finish(CONTAINER_OF(work, Errand, work), RESULT_FAIL(FAILURE_UNAVAILABLE, "the gateway is stopping or reloading"));
}

void mcp_errand_start(McpEndpoint *endpoint, const McpSession *session, Slice message, Nanos deadline,
                      Pending *pending) {
  Errand *errand = memory_zeroed(sizeof *errand);
  errand->endpoint = endpoint;
  errand->pending = pending;
  errand->transfer = (Transfer){
      .method = message.data ? "POST" : "DELETE",
      .headers = mcp_session_headers(session, message.data != NULL, (Fields){0}, &errand->arena),
      .body = arena_copy(&errand->arena, message),
      .repeatable = true,
      .deadline = deadline,
      .max_bytes = MAX_REPLY_BYTES,
      .on_done = on_done,
  };
  generation_pin(endpoint->generation, &errand->work, on_abort);
  mcp_endpoint_start(endpoint, &errand->transfer);
  if (pending)
    pending_begin(pending, destroy, errand);
  else
    endpoint->unattended++;
}

void mcp_errand_notify(McpEndpoint *endpoint, const McpSession *session, Slice message) {
  if (endpoint->unattended < MCP_MAX_UNATTENDED)
    mcp_errand_start(endpoint, session, message, mcp_endpoint_now(endpoint) + MCP_ERRAND_TIMEOUT, NULL);
}
