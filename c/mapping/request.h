// The half of a plan that turns an input into a request.
#pragma once

#include "mapping/plan.h"

typedef struct RequestPlan RequestPlan;

const RequestPlan *request_plan_compile(Arena *arena, const JsonNode *declaration);
// As plan_select.
const PlanValues *request_plan_select(const RequestPlan *plan, const JsonNode *input, Arena *arena, Result **failure);
