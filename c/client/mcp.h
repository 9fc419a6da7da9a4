// A tools-only MCP client over Streamable HTTP, for both protocol eras.
#pragma once

#include "base/generation.h"
#include "base/pending.h"
#include "client/transport.h"
#include "json/json.h"

typedef struct McpClient McpClient;

typedef struct McpSettings {
  Slice name; // of the remote
  Slice url;
  Slice protocol_version; // absent to detect it
  size_t max_sessions;
  const TransportOptions *options; // lives as long as the generation
  Transport *const *transport;     // where the generation's transport will be, once it has a loop
} McpSettings;

McpClient *mcp_client_open(Generation *generation, const McpSettings *settings);

// The caller keeps it, and all that it points to, until the call ends or is cancelled.
typedef struct McpCall McpCall;
struct McpCall {
  Slice tool;
  Slice arguments; // a JSON object
  Fields headers;  // a session belongs to exactly this set
  Slice traceparent;
  bool repeatable;
  Nanos deadline;
  size_t max_bytes;
  // Makes the call's outcome from the tool's result object, `isError` or not, while that is still parsed.
  Result *(*read)(McpCall *call, const JsonNode *result, Fields reply_headers);
};

// The result is what `read` made, or a failure with `sent` set. An HTTP refusal is FAILURE_STATUS.
Result *mcp_call_tool(McpClient *client, McpCall *call, Pending *pending);
