// Lua values to JSON nodes. Tables are read raw, so no metamethod runs. Each reader returns NULL or the problem.
#include "lua/value.h"

#include "base/text.h"
#include "lua/value_marks.h"
#include "json/builder.h"

#include <math.h>

// A failure names this many steps of the way to the value.
enum { SHOWN_STEPS = 12 };

static const char MIXED[] = "is a table with both list items and named keys";

typedef struct Step {
  Slice name; // absent for an item
  size_t index;
} Step;

typedef struct Reader {
  lua_State *L;
  JsonBuilder builder;
  unsigned max_depth;
  unsigned depth; // stays where a problem was found
  Step *steps;    // written only on the way back from a problem
} Reader;

static const char *read_table(Reader *reader, int table);

static const char *found_at(Reader *reader, unsigned depth, Step step, const char *problem) {
  if (depth <= SHOWN_STEPS)
    reader->steps[depth - 1] = step;
  return problem;
}

// Absent if it is not UTF-8.
static Slice read_string(Reader *reader, int index) {
  Slice text;
  text.data = lua_tolstring(reader->L, index, &text.length);
  if (text_is_plain(text))
    json_build_plain_string(&reader->builder, text);
  else if (json_is_utf8(text))
    json_build_string(&reader->builder, text);
  else
    return SLICE_NONE;
  return text;
}

static const char *read_number(Reader *reader, double value) {
  if (!isfinite(value))
    return isnan(value) ? "is NaN" : "is infinite";
  json_build_number(&reader->builder, json_format_double(reader->builder.arena, value));
  return NULL;
}

__attribute__((noinline)) static const char *read_other(Reader *reader, int index, int type) {
  if (type <= LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(reader->L, index))) {
    json_build_literal(&reader->builder, JSON_KIND_NULL);
    return NULL;
  }
  Slice digits = value_box_text(reader->L, index);
  if (!digits.data)
    return arena_printf(reader->builder.arena, "is a %s", lua_typename(reader->L, type)).data;
  json_build_number(&reader->builder, digits);
  return NULL;
}

__attribute__((always_inline)) static inline const char *read_value(Reader *reader, int index) {
  int type = lua_type(reader->L, index);
  switch (type) {
  case LUA_TSTRING:
    return read_string(reader, index).data ? NULL : "is a string that is not UTF-8";
  case LUA_TNUMBER:
    return read_number(reader, lua_tonumber(reader->L, index));
  case LUA_TTABLE:
    return read_table(reader, index);
  case LUA_TBOOLEAN:
    json_build_literal(&reader->builder, lua_toboolean(reader->L, index) ? JSON_KIND_TRUE : JSON_KIND_FALSE);
    return NULL;
  default:
    return read_other(reader, index, type);
  }
}

// Counts the items of a list, which is what a table is whose keys are exactly 1 to n.
__attribute__((noinline)) static const char *count_items(lua_State *L, int table, size_t *count) {
  double highest = 0;
  *count = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TNUMBER)
      return MIXED;
    double key = lua_tonumber(L, -2);
    if (key < 1 || key != floor(key))
      return "is a table with a number key that is no position in a list (make its keys strings)";
    highest = fmax(highest, key);
    ++*count;
  }
  return highest == (double)*count ? NULL : "is a list with a gap (fill it with mg.json.null)";
}

// The table's first key, which is a number, and its value are at `key` and above it.
static const char *read_list(Reader *reader, int table, int key) {
  lua_State *L = reader->L;
  size_t opened = json_build_open(&reader->builder, JSON_KIND_ARRAY), count = 0, total = 0;
  unsigned depth = reader->depth;
  // Most lists give their keys in order, and so need no counting first.
  bool in_order = true;
  do {
    if (in_order &&
        ((count > 0 && lua_type(L, key) != LUA_TNUMBER) || lua_tonumber(L, key) != (double)(int)(count + 1))) {
      in_order = false;
      lua_settop(L, key);
      const char *problem = count_items(L, table, &total);
      if (problem) {
        reader->depth--;
        return problem;
      }
    }
    if (!in_order)
      lua_rawgeti(L, table, (int)count + 1);
    const char *problem = read_value(reader, key + 1);
    if (problem)
      return found_at(reader, depth, (Step){.index = count}, problem);
    count++;
    lua_settop(L, key);
  } while (in_order ? lua_next(L, table) : count < total);
  if (!in_order)
    lua_pop(L, 1);
  json_build_close(&reader->builder, opened, count);
  return NULL;
}

// A long integer's digits may name a member, and may then repeat a string key.
static const char *read_key(Reader *reader, int key, Slice *name, JsonForm *form) {
  int type = lua_type(reader->L, key);
  if (type == LUA_TSTRING) {
    *name = read_string(reader, key);
    return name->data ? NULL : "is a table with a key that is not UTF-8";
  }
  *name = value_box_text(reader->L, key);
  if (!name->data)
    return type == LUA_TNUMBER ? MIXED : "is a table with a key that is not a string";
  json_build_plain_string(&reader->builder, *name);
  *form = JSON_FORM_PLAIN;
  return NULL;
}

static const char *read_object(Reader *reader, int table, int key) {
  size_t opened = json_build_open(&reader->builder, JSON_KIND_OBJECT), count = 0;
  unsigned depth = reader->depth;
  JsonForm form = JSON_FORM_DISTINCT;
  do {
    Slice name;
    const char *problem = read_key(reader, key, &name, &form);
    if (problem) {
      reader->depth--;
      return problem;
    }
    problem = read_value(reader, key + 1);
    if (problem)
      return found_at(reader, depth, (Step){.name = name}, problem);
    count++;
    lua_settop(reader->L, key);
  } while (lua_next(reader->L, table));
  json_build_close(&reader->builder, opened, count);
  reader->builder.nodes[opened].form = form;
  return NULL;
}

// The table is on top of the stack.
static const char *read_table(Reader *reader, int table) {
  lua_State *L = reader->L;
  if (reader->depth == reader->max_depth)
    return "is in a cycle, or is nested more than 256 levels deep";
  value_make_room(L, reader->depth + 1);
  lua_pushnil(L);
  if (!lua_next(L, table)) {
    bool list = value_is_marked_list(L, table);
    size_t opened = json_build_open(&reader->builder, list ? JSON_KIND_ARRAY : JSON_KIND_OBJECT);
    json_build_close(&reader->builder, opened, 0);
    reader->builder.nodes[opened].form = list ? JSON_FORM_PLAIN : JSON_FORM_EITHER;
    return NULL;
  }
  bool list = lua_type(L, table + 1) == LUA_TNUMBER;
  if (!list && value_is_marked_list(L, table))
    return "is marked as a list, but has named keys";
  reader->depth++;
  const char *problem = list ? read_list(reader, table, table + 1) : read_object(reader, table, table + 1);
  reader->depth -= !problem;
  return problem;
}

// Names the place as a selector does, with indexes from 0.
static Result *describe(const Reader *reader, FailureKind kind, const char *problem) {
  Buffer path = {0};
  for (unsigned i = 0; i < reader->depth && i < SHOWN_STEPS; i++) {
    Step step = reader->steps[i];
    if (step.name.data)
      buffer_printf(&path, "%s%.*s", i > 0 ? "." : "", SLICE_ARGS(step.name));
    else
      buffer_printf(&path, "[%zu]", step.index);
  }
  if (reader->depth > SHOWN_STEPS)
    buffer_append(&path, SLICE("..."));
  Failure failure = {.kind = kind, .field = {path.data, path.length}};
  Result *result = result_failf(&failure, "cannot encode JSON: %s %s",
                                reader->depth > 0 ? buffer_string(&path) : "the value", problem);
  buffer_free(&path);
  return result;
}

static const JsonNode *read_to_depth(lua_State *L, int index, Arena *arena, unsigned max_depth, FailureKind kind,
                                     Result **failure) {
  Step steps[SHOWN_STEPS];
  Reader reader = {.L = L, .builder = {.arena = arena}, .max_depth = max_depth, .steps = steps};
  int top = lua_gettop(L);
  value_make_room(L, 0);
  if (index > top)
    lua_pushnil(L);
  else
    lua_pushvalue(L, index);
  const char *problem = read_value(&reader, top + 1);
  if (problem)
    *failure = describe(&reader, kind, problem);
  lua_settop(L, top);
  return problem ? NULL : reader.builder.nodes;
}

const JsonNode *value_read(lua_State *L, int index, Arena *arena, FailureKind kind, Result **failure) {
  return read_to_depth(L, index, arena, JSON_MAX_DEPTH, kind, failure);
}

Result *value_encode(lua_State *L, int index, Buffer *out, FailureKind kind) {
  ARENA_ON_STACK(arena, 4096);
  Result *failure = NULL;
  const JsonNode *node = read_to_depth(L, index, &arena, JSON_MAX_OUTPUT_DEPTH, kind, &failure);
  if (node)
    json_write(out, node);
  arena_free(&arena);
  return failure;
}
