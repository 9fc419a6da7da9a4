// Each mapping has a slot, and so has the credential, last of all. A call fills the slots, and then is either hashed
// or written out.
#include "mapping/request.h"

#include "base/memory.h"
#include "base/text.h"
#include "mapping/description.h"
#include "mapping/output.h"
#include "mapping/paths.h"

typedef enum Target { TARGET_HEADER, TARGET_QUERY, TARGET_PATH, TARGET_BODY, TARGET_FORM, TARGET_ARGUMENT } Target;

static const char *const TARGETS[] = {
    [TARGET_HEADER] = "header", [TARGET_QUERY] = "query", [TARGET_PATH] = "path",
    [TARGET_BODY] = "body",     [TARGET_FORM] = "form",   [TARGET_ARGUMENT] = "argument"};

typedef struct Slot {
  Target target;
  Slice name;
  Slice input;              // the selector's text; absent for a constant and for the credential
  const JsonNode *constant; // or NULL
} Slot;

// Fixed text, then a placeholder's value unless it is the last piece.
typedef struct UrlPiece {
  Slice text;
  size_t slot;
} UrlPiece;

typedef enum BodyKind { BODY_NONE, BODY_JSON, BODY_FORM, BODY_ARGUMENTS } BodyKind;

struct RequestPlan {
  const Slot *slots;
  size_t mapping_count;
  size_t slot_count;
  PathTree inputs;
  const UrlPiece *url;
  size_t placeholder_count;
  Slice query_start; // what goes between the declared URL and the first added pair
  Fields fixed_headers;
  BodyKind body_kind;
  PathTree body;
};

struct PlanValues {
  const RequestPlan *plan;
  const JsonNode **values; // NULL where absent
  Slice *texts;            // of the scalars
};

static void compile_slots(Arena *arena, const JsonNode *declaration, RequestPlan *plan) {
  const JsonNode *mappings = JSON_GET(declaration, "request"), *credential = JSON_GET(declaration, "credential");
  Slot *slots = ARENA_ARRAY(arena, Slot, mappings->length + 1);
  Path *inputs = ARENA_ARRAY(arena, Path, mappings->length);
  size_t count = 0, input_count = 0;
  JSON_EACH_ITEM(mapping, mappings) {
    Slot *slot = &slots[count];
    slot->target = (Target)description_choice(mapping, "target", TARGETS, COUNT_OF(TARGETS));
    slot->name = description_text(arena, mapping, "name");
    slot->constant = description_value(arena, mapping, "value");
    if (!slot->constant) {
      Path *path = &inputs[input_count++];
      selector_parse(arena, json_text(arena, JSON_GET(mapping, "input")), &path->selector);
      path->slot = count;
      slot->input = path->selector.text;
    }
    count++;
  }
  plan->mapping_count = count;
  for (size_t target = 0; target < COUNT_OF(TARGETS); target++) {
    Slice name = description_text(arena, credential, TARGETS[target]);
    if (name.data && count == plan->mapping_count)
      slots[count++] = (Slot){.target = (Target)target, .name = name};
  }
  plan->slots = slots;
  plan->slot_count = count;
  plan->inputs = path_tree_make(arena, inputs, input_count);
}

static size_t find_placeholder(const RequestPlan *plan, Slice name) {
  size_t slot = 0;
  while (slot < plan->mapping_count &&
         !(plan->slots[slot].target == TARGET_PATH && slice_equal(plan->slots[slot].name, name)))
    slot++;
  return slot;
}

static void compile_url(Arena *arena, Slice url, RequestPlan *plan) {
  for (size_t i = 0; i < url.length; i++)
    plan->placeholder_count += url.data[i] == '{';
  UrlPiece *pieces = ARENA_ARRAY(arena, UrlPiece, plan->placeholder_count + 1);
  Slice rest = url;
  for (size_t i = 0; i < plan->placeholder_count; i++) {
    pieces[i].text = slice_cut(&rest, '{');
    pieces[i].slot = find_placeholder(plan, slice_cut(&rest, '}'));
  }
  pieces[plan->placeholder_count].text = rest;
  plan->url = pieces;
  char last = url.data[url.length - 1];
  plan->query_start = !strchr(url.data, '?') ? SLICE("?") : last == '?' || last == '&' ? SLICE("") : SLICE("&");
}

static Fields compile_headers(Arena *arena, const JsonNode *described) {
  Field *headers = ARENA_ARRAY(arena, Field, described->length);
  size_t count = 0;
  JSON_EACH_MEMBER(key, described)
    headers[count++] = (Field){arena_copy(arena, json_text(arena, key)), arena_copy(arena, json_text(arena, key + 1))};
  return (Fields){headers, count};
}

static void compile_body(Arena *arena, RequestPlan *plan) {
  Path *paths = ARENA_ARRAY(arena, Path, plan->slot_count);
  size_t count = 0;
  for (size_t i = 0; i < plan->slot_count; i++) {
    const Slot *slot = &plan->slots[i];
    if (slot->target == TARGET_FORM) {
      plan->body_kind = BODY_FORM;
    } else if (slot->target == TARGET_BODY) {
      plan->body_kind = BODY_JSON;
      selector_parse_pointer(arena, slot->name, &paths[count].selector);
      paths[count++].slot = i;
    } else if (slot->target == TARGET_ARGUMENT) {
      paths[count++] = (Path){selector_of_name(arena, slot->name), i};
    }
  }
  plan->body = path_tree_make(arena, paths, count);
}

const RequestPlan *request_plan_compile(Arena *arena, const JsonNode *declaration) {
  const JsonNode *client = JSON_GET(declaration, "client");
  RequestPlan *plan = ARENA_NEW(arena, RequestPlan);
  if (json_text_equal(JSON_GET(client, "transport"), SLICE("mcp")))
    plan->body_kind = BODY_ARGUMENTS;
  plan->fixed_headers = compile_headers(arena, JSON_GET(client, "header"));
  compile_slots(arena, declaration, plan);
  compile_url(arena, description_text(arena, client, "url"), plan);
  compile_body(arena, plan);
  return plan;
}

static bool holds_scalars(const JsonNode *list) {
  JSON_EACH_ITEM(item, list)
    if (item->kind >= JSON_KIND_ARRAY)
      return false;
  return true;
}

// An unmarked empty table from Lua counts too.
static bool is_list(const JsonNode *value) {
  return value->kind == JSON_KIND_ARRAY || value->form == JSON_FORM_EITHER;
}

// What is wrong with a value for its target, or NULL. `text` is absent unless the value is a scalar.
static const char *find_fault(Target target, const JsonNode *value, Slice text) {
  static const char *const not_scalar = "must be a string, a number or a boolean";
  if (!value)
    return target == TARGET_PATH ? "is required" : NULL;
  switch (target) {
  case TARGET_HEADER:
    return !text.data                   ? not_scalar
           : text_is_header_value(text) ? NULL
                                        : "must not hold a line break or a control character";
  case TARGET_PATH:
    if (!text.data)
      return not_scalar;
    return slice_starts_with(SLICE(".."), text) ? "must not be empty, \".\" or \"..\"" : NULL;
  case TARGET_QUERY:
  case TARGET_FORM:
    return text.data || (is_list(value) && holds_scalars(value))
               ? NULL
               : "must be a string, a number, a boolean or a list of those";
  default:
    return NULL;
  }
}

const PlanValues *request_plan_select(const RequestPlan *plan, const JsonNode *input, Arena *arena, Result **failure) {
  PlanValues *selected = arena_alloc(arena, sizeof *selected);
  const JsonNode **values = ARENA_ARRAY(arena, const JsonNode *, plan->mapping_count);
  Slice *texts = arena_alloc(arena, plan->mapping_count * sizeof *texts);
  *selected = (PlanValues){plan, values, texts};
  path_tree_find(&plan->inputs, input, values, arena);
  for (size_t i = 0; i < plan->mapping_count; i++) {
    const Slot *slot = &plan->slots[i];
    if (json_is_absent(values[i]))
      values[i] = slot->constant;
    texts[i] = json_scalar_text(arena, values[i]);
    const char *fault = find_fault(slot->target, values[i], texts[i]);
    if (fault) {
      Trail trail = trail_name(NULL, slot->constant ? slot->name : slot->input);
      *failure = trail_refuse_input(&trail, "%s, since it is sent in the request's %s", fault, TARGETS[slot->target]);
      return NULL;
    }
  }
  return selected;
}

// The pairs that a query or a form gets, then an absent part to end them.
static void hash_pairs(const JsonNode *value, Slice text, Hasher *key) {
  if (text.data) {
    hasher_add(key, text);
  } else if (value) {
    ARENA_ON_STACK(scratch, 256);
    JSON_EACH_ITEM(item, value)
      if (item->kind != JSON_KIND_NULL)
        hasher_add(key, json_scalar_text(&scratch, item));
    arena_free(&scratch);
  }
  hasher_add(key, SLICE_NONE);
}

// The kind keeps "7" apart from 7.
static void hash_json(const JsonNode *value, Slice text, Hasher *key) {
  hasher_add(key, value ? (Slice){(const char *)&value->kind, 1} : SLICE_NONE);
  if (text.data) {
    hasher_add(key, text);
  } else if (value) {
    Buffer sorted = {0};
    json_write_sorted(&sorted, value);
    hasher_add(key, buffer_slice(&sorted));
    buffer_free(&sorted);
  }
}

void plan_hash(const PlanValues *values, Hasher *key) {
  for (size_t i = 0; i < values->plan->mapping_count; i++) {
    const Slot *slot = &values->plan->slots[i];
    if (slot->constant)
      continue;
    if (slot->target == TARGET_HEADER || slot->target == TARGET_PATH)
      hasher_add(key, values->texts[i]);
    else if (slot->target == TARGET_QUERY || slot->target == TARGET_FORM)
      hash_pairs(values->values[i], values->texts[i], key);
    else
      hash_json(values->values[i], values->texts[i], key);
  }
}

typedef struct Builder {
  const RequestPlan *plan;
  const PlanValues *values;
  Slice secret;
  Arena *arena;
  Buffer text;
} Builder;

static Slice text_of_slot(const Builder *builder, size_t slot) {
  return slot < builder->plan->mapping_count ? builder->values->texts[slot] : builder->secret;
}

static const JsonNode *value_of_slot(const Builder *builder, size_t slot) {
  return slot < builder->plan->mapping_count ? builder->values->values[slot] : NULL;
}

// Moves what has been written into the arena.
static Slice take_text(Builder *builder) {
  Slice text = arena_copy(builder->arena, buffer_slice(&builder->text));
  builder->text.length = 0;
  return text;
}

static void write_pair(Buffer *out, Slice *separator, Slice name, Slice value) {
  if (!value.data)
    return;
  buffer_append(out, *separator);
  *separator = SLICE("&");
  text_append_percent(out, name);
  buffer_append_char(out, '=');
  text_append_percent(out, value);
}

static void write_pairs(Builder *builder, Target target, Slice separator) {
  for (size_t i = 0; i < builder->plan->slot_count; i++) {
    const Slot *slot = &builder->plan->slots[i];
    const JsonNode *value = value_of_slot(builder, i);
    if (slot->target != target)
      continue;
    if (!json_is(value, JSON_KIND_ARRAY)) {
      write_pair(&builder->text, &separator, slot->name, text_of_slot(builder, i));
      continue;
    }
    JSON_EACH_ITEM(item, value)
      write_pair(&builder->text, &separator, slot->name, json_scalar_text(builder->arena, item));
  }
}

static Slice build_url(Builder *builder) {
  const RequestPlan *plan = builder->plan;
  for (size_t i = 0; i < plan->placeholder_count; i++) {
    buffer_append(&builder->text, plan->url[i].text);
    text_append_percent(&builder->text, text_of_slot(builder, plan->url[i].slot));
  }
  buffer_append(&builder->text, plan->url[plan->placeholder_count].text);
  write_pairs(builder, TARGET_QUERY, plan->query_start);
  return take_text(builder);
}

// False if no value lies at or below this place, which the caller then takes back.
static bool write_body(Builder *builder, const PathTree *place) {
  Buffer *out = &builder->text;
  if (place->end_count > 0) {
    const JsonNode *value = value_of_slot(builder, place->ends[0].slot);
    Slice secret = text_of_slot(builder, place->ends[0].slot);
    if (value)
      json_write(out, value);
    else if (secret.data)
      text_append_quoted(out, secret);
    return value || secret.data;
  }
  buffer_append_char(out, '{');
  size_t start = out->length;
  for (size_t i = 0; i < place->child_count; i++) {
    size_t before = out->length;
    text_append_quoted(out, place->children[i].step.name);
    buffer_append_char(out, ':');
    if (write_body(builder, &place->children[i]))
      buffer_append_char(out, ',');
    else
      out->length = before;
  }
  bool filled = out->length > start;
  output_close(out, '}');
  return filled;
}

static Slice build_body(Builder *builder) {
  if (builder->plan->body_kind == BODY_NONE)
    return SLICE_NONE;
  if (builder->plan->body_kind == BODY_FORM) {
    write_pairs(builder, TARGET_FORM, SLICE(""));
    return take_text(builder);
  }
  write_body(builder, &builder->plan->body);
  return builder->text.length > 0 ? take_text(builder) : SLICE_NONE;
}

static size_t add_default(Field *headers, size_t count, Slice name, Slice value) {
  if (!fields_find((Fields){headers, count}, name).data)
    headers[count++] = (Field){name, value};
  return count;
}

static Fields build_headers(const Builder *builder, bool has_body) {
  const RequestPlan *plan = builder->plan;
  size_t count = plan->fixed_headers.count;
  Field *headers = arena_alloc(builder->arena, (count + plan->slot_count + 2) * sizeof *headers);
  memcpy(headers, plan->fixed_headers.items, count * sizeof *headers);
  for (size_t i = 0; i < plan->slot_count; i++)
    if (plan->slots[i].target == TARGET_HEADER && text_of_slot(builder, i).data)
      headers[count++] = (Field){plan->slots[i].name, arena_copy(builder->arena, text_of_slot(builder, i))};
  if (plan->body_kind == BODY_ARGUMENTS)
    return (Fields){headers, count};
  count = add_default(headers, count, SLICE("Accept"), SLICE("application/json"));
  if (has_body)
    count = add_default(headers, count, SLICE("Content-Type"),
                        plan->body_kind == BODY_FORM ? SLICE("application/x-www-form-urlencoded")
                                                     : SLICE("application/json"));
  return (Fields){headers, count};
}

PlanRequest plan_build_request(const PlanValues *values, Slice secret, Arena *arena) {
  Builder builder = {.plan = values->plan, .values = values, .secret = secret, .arena = arena};
  PlanRequest request = {.url = build_url(&builder), .fixed_headers = values->plan->fixed_headers.count};
  request.body = build_body(&builder);
  request.headers = build_headers(&builder, request.body.data != NULL);
  buffer_free(&builder.text);
  return request;
}
