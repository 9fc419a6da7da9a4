// What calling a tool and listing tools have in common: getting a session, and a new one if the server forgets it.
#pragma once

#include "client/mcp/exchange.h"
#include "client/mcp/keeper.h"

typedef struct McpVisit McpVisit;

typedef struct McpVisitKind {
  // Sends the request, under a new id each time. Returns NULL or a failure.
  Result *(*send)(McpVisit *visit, const McpSession *session);
  // Cancels what `send` began, if it is still running, and frees whatever embeds the visit.
  void (*destroy)(McpVisit *visit);
} McpVisitKind;

struct McpVisit {
  // Set by the caller; the rest starts zeroed.
  const McpVisitKind *kind;
  McpKeeper *keeper;
  Fields headers; // lives as long as the visit
  Nanos deadline;
  bool repeatable;

  McpSlot *slot;
  Pending *pending;
  Pending handshake;
  CacheOutcome handshake_outcome;
  Timer timer; // while waiting for a handshake, which may be another caller's
  bool sent;
  bool renewed;
  bool reissued;
  Result *refusal;       // stands, unless the new session turns out to speak
  McpVersion refused_in; // another version than this
};

// Takes the visit over.
Result *mcp_visit_start(McpVisit *visit, Pending *pending);

// Deals with a reply that is a failure, by sending again or by ending the visit.
void mcp_visit_recover(McpVisit *visit, const McpReply *reply);

// Ends the visit with what was made of a reply that is no failure.
void mcp_visit_finish(McpVisit *visit, Result *result);
