// Closes sessions on one worker: those that are idle, pushed out of the pool, or left over when the gateway stops.
#pragma once

#include "client/mcp/endpoint.h"

typedef struct McpKeeper {
  McpEndpoint *endpoint;
  Nanos idle;
  Timer sweep;
  size_t closing; // DELETEs on their way
  bool retired;
  Nanos farewell_ends; // once retired, when to give up on closing
} McpKeeper;

// The endpoint has joined its pool. The keeper leaves it when the generation retires.
void mcp_keeper_init(McpKeeper *keeper, McpEndpoint *endpoint, Nanos idle);

// Lets go of a slot, and sees to whatever that leaves to be closed, now or once it is idle.
void mcp_keeper_let_go(McpKeeper *keeper, McpSlot *slot);
