// The steps that return a Result give NULL while they wait, and else the visit's outcome.
#include "client/mcp/visit.h"

#include "base/memory.h"
#include "client/mcp/handshake.h"

static Result *enter(McpVisit *visit);

static void destroy(void *work) {
  McpVisit *visit = work;
  McpKeeper *keeper = visit->keeper;
  McpSlot *slot = visit->slot;
  pending_cancel(&visit->handshake);
  timer_stop(&visit->timer);
  result_release(visit->refusal);
  visit->kind->destroy(visit);
  mcp_keeper_let_go(keeper, slot);
}

// A failure may be shared with other callers, so this one's `sent` goes into a copy.
static Result *end(McpVisit *visit, Result *outcome) {
  bool sent = visit->sent;
  destroy(visit);
  if (!outcome->failure || outcome->failure->sent == sent)
    return outcome;
  Failure failure = *outcome->failure;
  failure.sent = sent;
  Result *copy = result_of_failure(&failure);
  result_release(outcome);
  return copy;
}

static void conclude(McpVisit *visit, Result *outcome) {
  Pending *pending = visit->pending;
  if (outcome)
    pending_finish(pending, end(visit, outcome));
}

static void on_timeout(Timer *timer) {
  conclude(CONTAINER_OF(timer, McpVisit, timer),
           RESULT_FAIL(FAILURE_TIMEOUT, "time ran out while opening a session with the MCP server"));
}

static Result *after_handshake(McpVisit *visit, Result *outcome) {
  timer_stop(&visit->timer);
  // The caller that began the handshake had less time than this one, or its config has ended.
  FailureKind kind = result_kind(outcome);
  bool cut_short = (kind == FAILURE_TIMEOUT || kind == FAILURE_UNAVAILABLE) &&
                   visit->handshake_outcome == CACHE_JOINED &&
                   mcp_endpoint_now(visit->keeper->endpoint) < visit->deadline;
  if (outcome->failure && !cut_short)
    return outcome;
  result_release(outcome);
  return enter(visit);
}

static void on_handshake(Pending *pending, Result *outcome) {
  McpVisit *visit = CONTAINER_OF(pending, McpVisit, handshake);
  conclude(visit, after_handshake(visit, outcome));
}

static Result *enter(McpVisit *visit) {
  const McpSession *session = mcp_slot_session(visit->slot);
  if (session && visit->refusal && session->version == visit->refused_in)
    return result_retain(visit->refusal);
  if (session)
    return visit->kind->send(visit, session);
  visit->handshake.done = on_handshake;
  timer_set(&visit->timer, visit->keeper->endpoint->generation->loop, visit->deadline, on_timeout);
  Result *outcome = mcp_handshake(visit->keeper, visit->slot, visit->headers, visit->deadline,
                                  &visit->handshake_outcome, &visit->handshake);
  return outcome ? after_handshake(visit, outcome) : NULL;
}

static Result *hold_slot(McpVisit *visit) {
  McpEndpoint *endpoint = visit->keeper->endpoint;
  visit->slot = mcp_pool_hold(endpoint->pool, visit->headers, mcp_endpoint_now(endpoint));
  return enter(visit);
}

// All who were refused in the old session drop the same slot, and so meet in the same new one.
static Result *renew(McpVisit *visit, const McpReply *reply) {
  const McpSession *session = mcp_slot_session(visit->slot);
  bool resend =
      session->id.data || reply->code == MCP_ERROR_HEADER_MISMATCH || reply->code == MCP_ERROR_UNSUPPORTED_VERSION;
  if (!resend) {
    visit->refusal = result_retain(reply->failure);
    visit->refused_in = session->version;
  }
  visit->renewed = true;
  mcp_pool_drop(visit->keeper->endpoint->pool, visit->slot, reply->refusal == 404);
  mcp_keeper_let_go(visit->keeper, visit->slot);
  return hold_slot(visit);
}

static Result *recover(McpVisit *visit, const McpReply *reply) {
  const McpSession *session = mcp_slot_session(visit->slot);
  bool own_fault =
      reply->code == MCP_ERROR_MISSING_CAPABILITY || (reply->code == MCP_ERROR_INVALID_PARAMS && session->id.data);
  bool misplaced = mcp_message_is_misplaced(reply) && !own_fault;
  if (misplaced && !visit->renewed)
    return renew(visit, reply);
  // Some servers answer 401 for a session that they have forgotten. Either way it is of no use to the next call.
  if (session->id.data && (reply->refusal == 404 || reply->refusal == 401))
    mcp_pool_drop(visit->keeper->endpoint->pool, visit->slot, true);
  if (!reply->broken || !visit->repeatable || visit->reissued)
    return result_retain(reply->failure);
  visit->reissued = true;
  return visit->kind->send(visit, session);
}

Result *mcp_visit_start(McpVisit *visit, Pending *pending) {
  visit->pending = pending;
  Result *outcome = hold_slot(visit);
  return outcome ? end(visit, outcome) : pending_begin(pending, destroy, visit);
}

void mcp_visit_recover(McpVisit *visit, const McpReply *reply) {
  visit->sent |= reply->sent;
  conclude(visit, recover(visit, reply));
}

void mcp_visit_finish(McpVisit *visit, Result *result) {
  visit->sent = true;
  conclude(visit, result);
}
