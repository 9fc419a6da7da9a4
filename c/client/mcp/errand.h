// HTTP requests in a session that expect no JSON-RPC response: notifications, answers to the server, and DELETE.
// An errand copies what it needs, and keeps its generation from ending.
#pragma once

#include "client/mcp/endpoint.h"

#define MCP_ERRAND_TIMEOUT (2 * NANOS_SECOND)

// POSTs `message`, or with an absent one DELETEs the session. It always has to wait. The result is empty or a failure.
void mcp_errand_start(McpEndpoint *endpoint, const McpSession *session, Slice message, Nanos deadline,
                      Pending *pending);

// POSTs `message` without waiting for the outcome, unless too many such are on their way.
void mcp_errand_notify(McpEndpoint *endpoint, const McpSession *session, Slice message);
