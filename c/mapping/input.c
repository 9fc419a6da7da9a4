// Checks an input against its type, and makes its one normal form.
#include "mapping/input.h"

#include "mapping/fit.h"
#include "json/builder.h"

enum { MAX_LISTED_FIELDS = 30 };

Result *input_refuse_unknown(const Trail *trail, const Names *offered) {
  Buffer advice = {0};
  for (size_t i = 0; i < offered->count && i < MAX_LISTED_FIELDS; i++)
    buffer_printf(&advice, "%s%.*s", i ? ", " : "the fields are ", SLICE_ARGS(offered->entries[i].name));
  if (offered->count > MAX_LISTED_FIELDS)
    buffer_append(&advice, SLICE(" and more"));
  Result *failure =
      trail_refuse_input(trail, "is unknown; %s", advice.length ? buffer_string(&advice) : "leave it out");
  buffer_free(&advice);
  return failure;
}

// Each check adds the value to the builder and returns NULL, or returns a failure.
static Result *check_value(JsonBuilder *out, const Type *type, const JsonNode *value, const Trail *trail);

static Result *check_item(JsonBuilder *out, const Type *type, const JsonNode *item, const Trail *trail) {
  if (item->kind != JSON_KIND_NULL || !fit_null(type))
    return check_value(out, type, item, trail);
  json_build_value(out, type->fallback ? type->fallback : item);
  return NULL;
}

static Result *check_list(JsonBuilder *out, const Type *type, const JsonNode *list, const Trail *parent) {
  size_t opened = json_build_open(out, JSON_KIND_ARRAY);
  Trail trail = trail_index(parent, 0);
  JSON_EACH_ITEM(item, list) {
    Result *failure = check_item(out, type->item, item, &trail);
    if (failure)
      return failure;
    trail.step.index++;
  }
  json_build_close(out, opened, list->length);
  return NULL;
}

static Result *check_map(JsonBuilder *out, const Type *type, const JsonNode *map, const Trail *parent) {
  size_t count = 0;
  const JsonNode **keys = json_keys(out->arena, map, &count);
  size_t opened = json_build_open(out, JSON_KIND_OBJECT);
  for (size_t i = 0; i < count; i++) {
    Trail trail = trail_name(parent, json_text(out->arena, keys[i]));
    json_build_value(out, keys[i]);
    Result *failure = check_item(out, type->item, keys[i] + 1, &trail);
    if (failure)
      return failure;
  }
  json_build_close(out, opened, count);
  return NULL;
}

static Result *check_fields(JsonBuilder *out, const Type *type, const JsonNode **values, const Trail *parent) {
  size_t opened = json_build_open(out, JSON_KIND_OBJECT), count = 0;
  for (size_t i = 0; i < type->field_count; i++) {
    const TypeField *field = &type->fields[i];
    const JsonNode *value = json_is_absent(values[i]) ? field->type->fallback : values[i];
    Trail trail = trail_name(parent, field->name);
    if (!value && field->type->optional)
      continue;
    if (!value)
      return trail_refuse_input(&trail, "is required; give %s", fit_type_name(field->type));
    json_build_string(out, field->name);
    Result *failure = check_value(out, field->type, value, &trail);
    if (failure)
      return failure;
    count++;
  }
  json_build_close(out, opened, count);
  return NULL;
}

static Result *check_record(JsonBuilder *out, const Type *type, const JsonNode *record, const Trail *parent) {
  NodeSlots members;
  node_slots_open(&members, type->field_count);
  const JsonNode *unknown = names_collect(&type->names, record, members.values, out->arena);
  Result *failure = NULL;
  if (unknown) {
    Trail trail = trail_name(parent, json_text(out->arena, unknown));
    failure = input_refuse_unknown(&trail, &type->names);
  } else {
    failure = check_fields(out, type, members.values, parent);
  }
  node_slots_close(&members);
  return failure;
}

static Result *check_value(JsonBuilder *out, const Type *type, const JsonNode *value, const Trail *trail) {
  Slice digits = SLICE_NONE;
  if (!fit_value(type, value, &digits, out->arena)) {
    Slice reason = fit_explain(type, value, out->arena);
    return trail_refuse_input(trail, "%.*s", SLICE_ARGS(reason));
  }
  switch (type->kind) {
  case TYPE_LIST:
    return check_list(out, type, value, trail);
  case TYPE_MAP:
    return check_map(out, type, value, trail);
  case TYPE_RECORD:
    return check_record(out, type, value, trail);
  case TYPE_INTEGER:
    json_build_number(out, digits);
    return NULL;
  default:
    json_build_value(out, value);
    return NULL;
  }
}

const JsonNode *type_check_input(const Type *type, const JsonNode *value, Arena *arena, Result **failure) {
  JsonBuilder out = {.arena = arena};
  Result *refusal = check_value(&out, type, fit_or_empty(value), NULL);
  if (!refusal)
    return out.nodes;
  *failure = refusal;
  return NULL;
}
