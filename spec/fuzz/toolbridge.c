// The input is a line of arguments, and a script (see world.h) for a manifest and then for invokes.
// Whatever the endpoint says, the model gets one of the documented payloads, and never the credential.
#include "toolbridge/toolbridge.h"
#include "harness.h"
#include "world.h"

#define CREDENTIAL SLICE("s3cr3t-credential")

enum { MAX_CALLS = 2 };

static bool has_text(const JsonNode *node) {
  return json_is(node, JSON_KIND_STRING) && node->length > 0;
}

static void check_tools(const JsonNode *tools, Arena *arena) {
  CHECK(tools->kind == JSON_KIND_ARRAY);
  JSON_EACH_ITEM(tool, tools) {
    Slice name = json_text(arena, JSON_GET(tool, "name"));
    CHECK(name.length > 0 && slice_equal(name, slice_trim(name)));
  }
}

static void check_payload(const JsonNode *outcome, bool past_cap, Arena *arena) {
  CHECK(json_is(outcome, JSON_KIND_ARRAY) && outcome->length == 2);
  const JsonNode *payload = json_item(outcome, 0), *ok = json_item(outcome, 1), *error = JSON_GET(payload, "error");
  const JsonNode *code = JSON_GET(error, "code"), *message = JSON_GET(error, "message");
  if (error) {
    CHECK(has_text(code) && has_text(message) && payload->length == 1u + !!JSON_GET(payload, "user_guidance"));
    CHECK(!fuzz_contains(json_text(arena, message), CREDENTIAL));
  } else {
    CHECK(json_is(JSON_GET(payload, "result"), JSON_KIND_STRING) &&
          payload->length == 1u + !!JSON_GET(payload, "data"));
  }
  CHECK(ok->kind == JSON_KIND_TRUE ||
        (ok->kind == JSON_KIND_FALSE && json_text_equal(code, SLICE("tool_call_failed"))));
  CHECK(!past_cap || json_text_equal(code, SLICE("tool_call_limit_exceeded")));
}

void fuzz_toolbridge(Slice input, Arena *arena) {
  ToolbridgeInvocation invocation = {
      .session = {.id = SLICE("session"),
                  .credential = CREDENTIAL,
                  .locale = SLICE("en"),
                  .persona_id = SLICE("guide")},
      .tool = SLICE("search"),
      .arguments = fuzz_parse(arena, fuzz_take_line(&input)),
  };
  World world;
  world_open(&world, input);
  ToolbridgeOptions options = {
      .name = SLICE("voice"),
      .version = SLICE("1"),
      .manifest_url = SLICE("http://bridge.invalid/manifest"),
      .invoke_url = SLICE("http://bridge.invalid/invoke"),
      .timeout = world.services.timeout,
      .manifest_ttl = NANOS_SECOND,
      .max_reply_bytes = SIZE_MAX,
      .cap = {.max_calls = MAX_CALLS, .max_sessions = 1, .idle = NANOS_FOREVER},
  };
  Toolbridge *bridge = toolbridge_open(&world.services, &options);
  world_start(&world);

  Result *listed = world_await(&world, toolbridge_definitions(bridge, CREDENTIAL, NULL, &world.pending));
  const JsonNode *tools = fuzz_outcome(arena, listed);
  if (tools)
    check_tools(tools, arena);
  for (int i = 0; i <= MAX_CALLS; i++) {
    Call call = {.deadline = world_deadline(&world), .trace = &(CallTrace){.request_id = "r1"}};
    Result *outcome = world_await(&world, toolbridge_execute(bridge, &invocation, &call, &world.pending));
    check_payload(fuzz_outcome(arena, outcome), i == MAX_CALLS, arena);
  }
  world_close(&world);
}
