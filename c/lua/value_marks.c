// A list is marked by its metatable. A box is a userdata that holds its text; a weak table from text to box makes equal
// boxes the same object, so that `==` and table keys need no help.
#include "lua/value_marks.h"

#include "base/memory.h"
#include "lua/value.h"

#include <math.h>

// Keys of the registry. Numbers are found faster than names, and luaL_ref takes no negative ones.
enum { LIST_METATABLE = -0x4D470001, BOX_METATABLE, BOXES };

static void push_registered(lua_State *L, int key) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, key);
}

static bool has_metatable(lua_State *L, int index, int key) {
  if (!lua_getmetatable(L, index))
    return false;
  push_registered(L, key);
  bool same = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return same;
}

void value_mark_list(lua_State *L) {
  push_registered(L, LIST_METATABLE);
  lua_setmetatable(L, -2);
}

bool value_is_marked_list(lua_State *L, int index) {
  return has_metatable(L, index, LIST_METATABLE);
}

void value_push_box(lua_State *L, Slice text) {
  push_registered(L, BOXES);
  lua_pushlstring(L, text.data, text.length);
  lua_pushvalue(L, -1);
  lua_rawget(L, -3);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    memcpy(lua_newuserdata(L, text.length), text.data, text.length);
    push_registered(L, BOX_METATABLE);
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, -5);
  }
  lua_replace(L, -3);
  lua_pop(L, 1);
}

Slice value_box_text(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !has_metatable(L, index, BOX_METATABLE))
    return SLICE_NONE;
  return (Slice){lua_touserdata(L, index), lua_objlen(L, index)};
}

static Slice check_box(lua_State *L) {
  Slice text = value_box_text(L, 1);
  luaL_argcheck(L, text.data, 1, "long integer expected");
  return text;
}

static int box_tostring(lua_State *L) {
  Slice text = check_box(L);
  lua_pushlstring(L, text.data, text.length);
  return 1;
}

static int box_number(lua_State *L) {
  Slice text = check_box(L);
  JsonNode number = {.text = text.data, .length = (uint32_t)text.length, .kind = JSON_KIND_NUMBER};
  lua_pushnumber(L, json_double(&number, NAN));
  return 1;
}

static int box_concat(lua_State *L) {
  for (int operand = 1; operand <= 2; operand++) {
    Slice text = value_box_text(L, operand);
    if (text.data)
      lua_pushlstring(L, text.data, text.length);
    else
      lua_pushvalue(L, operand);
  }
  lua_concat(L, 2);
  return 1;
}

static int box_refuse(lua_State *L) {
  return luaL_error(L, "attempt to do arithmetic on a long integer, which would round it; call its :number() first");
}

static void fill_box_metatable(lua_State *L) {
  static const char *const REFUSED[] = {"__add", "__sub", "__mul", "__div", "__mod", "__pow", "__unm", "__lt", "__le"};
  for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
    lua_pushcfunction(L, box_refuse);
    lua_setfield(L, -2, REFUSED[i]);
  }
  luaL_register(L, NULL, (const luaL_Reg[]){{"__tostring", box_tostring}, {"__concat", box_concat}, {0}});
  lua_newtable(L);
  luaL_register(L, NULL, (const luaL_Reg[]){{"number", box_number}, {0}});
  lua_setfield(L, -2, "__index");
}

static void make_values_weak(lua_State *L) {
  lua_newtable(L);
  lua_pushliteral(L, "v");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

static void register_table(lua_State *L, int key, void (*prepare)(lua_State *L)) {
  push_registered(L, key);
  if (lua_isnil(L, -1)) {
    lua_newtable(L);
    if (prepare)
      prepare(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, key);
  }
  lua_pop(L, 1);
}

void value_open(lua_State *L) {
  register_table(L, LIST_METATABLE, NULL);
  register_table(L, BOX_METATABLE, fill_box_metatable);
  register_table(L, BOXES, make_values_weak);
}
