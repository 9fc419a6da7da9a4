// Puts a plan together, and decides by a reply's status which mappings read it.
#include "mapping/plan.h"

#include "mapping/mapper.h"
#include "mapping/request.h"
#include "mapping/validity.h"

// A status that the declaration names.
typedef struct StatusRule {
  int status;
  const Mapper *data; // for an error; NULL if the status is accepted
} StatusRule;

struct Plan {
  const RequestPlan *request;
  const Mapper *output;
  const Validity *validity; // or NULL
  const StatusRule *rules;
  size_t rule_count;
};

static void compile_rules(Arena *arena, const JsonNode *response, Plan *plan) {
  const JsonNode *accepted = JSON_GET(response, "accept"), *errors = JSON_GET(response, "errors");
  StatusRule *rules = ARENA_ARRAY(arena, StatusRule, accepted->length + errors->length);
  JSON_EACH_ITEM(status, accepted)
    rules[plan->rule_count++] = (StatusRule){(int)json_double(status, 0), NULL};
  JSON_EACH_MEMBER(key, errors) {
    int status = (int)strtol(arena_copy(arena, json_text(arena, key)).data, NULL, 10);
    rules[plan->rule_count++] = (StatusRule){status, mapper_compile(arena, key + 1, type_anything())};
  }
  plan->rules = rules;
}

const Plan *plan_compile(Arena *arena, const JsonNode *declaration) {
  const JsonNode *response = JSON_GET(declaration, "response"), *validity = JSON_GET(response, "validity");
  Plan *plan = ARENA_NEW(arena, Plan);
  plan->request = request_plan_compile(arena, declaration);
  plan->output =
      mapper_compile(arena, JSON_GET(response, "mappings"), type_compile(arena, JSON_GET(declaration, "output")));
  plan->validity = validity ? validity_compile(arena, validity) : NULL;
  compile_rules(arena, response, plan);
  return plan;
}

const PlanValues *plan_select(const Plan *plan, const JsonNode *input, Arena *arena, Result **failure) {
  return request_plan_select(plan->request, input, arena, failure);
}

bool plan_reads_body(const Plan *plan) {
  return plan->validity || mapper_reads_document(plan->output);
}

// Sets `*document`, to NULL for an empty body, and returns NULL. Otherwise returns a FAILURE_DECODE.
static Result *read_document(const PlanReply *reply, Arena *scratch, const JsonNode **document) {
  *document = reply->document;
  if (reply->document || reply->body.length == 0)
    return NULL;
  const char *problem = NULL;
  *document = json_parse_borrowed(scratch, reply->body, &problem);
  return *document ? NULL : RESULT_FAIL(FAILURE_DECODE, "the reply is not valid JSON: %s", problem);
}

static Result *map_success(const Plan *plan, const PlanReply *reply, Arena *scratch) {
  const JsonNode *document = NULL;
  Result *failure = plan_reads_body(plan) ? read_document(reply, scratch, &document) : NULL;
  if (failure)
    return failure;
  Result *result = mapper_run(plan->output, document, reply, scratch);
  if (!result->failure && plan->validity)
    failure = validity_read(plan->validity, document, reply->unix_now, scratch, &result->valid_for);
  if (!failure)
    return result;
  result_release(result);
  return failure;
}

// The status is what went wrong, so a body that does not map only leaves the failure without data.
static Result *map_error(const Mapper *mapper, const PlanReply *reply, Arena *scratch) {
  Result *data = NULL;
  if (mapper) {
    const JsonNode *document = NULL;
    result_release(read_document(reply, scratch, &document));
    data = mapper_run(mapper, document, reply, scratch);
  }
  Failure failure = {.kind = FAILURE_STATUS, .status = reply->status};
  if (data && !data->failure)
    failure.data = result_json(data);
  Result *result = result_failf(&failure, "the upstream answered with status %d", reply->status);
  result_release(data);
  return result;
}

static const StatusRule *find_rule(const Plan *plan, int status) {
  for (size_t i = 0; i < plan->rule_count; i++)
    if (plan->rules[i].status == status)
      return &plan->rules[i];
  return NULL;
}

Result *plan_map_reply(const Plan *plan, const PlanReply *reply) {
  ARENA_ON_STACK(scratch, 4096);
  const StatusRule *rule = find_rule(plan, reply->status);
  Result *result = NULL;
  if (rule && !rule->data)
    result = mapper_run(plan->output, NULL, reply, &scratch);
  else if (reply->status / 100 == 2)
    result = map_success(plan, reply, &scratch);
  else
    result = map_error(rule ? rule->data : NULL, reply, &scratch);
  arena_free(&scratch);
  return result;
}
