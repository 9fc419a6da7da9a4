// What Lua's own values cannot say: that a table is a list, and every digit of a long integer.
#pragma once

#include "base/slice.h"

#include <lua.h>

// From here up, Lua's `..` would round an integer.
#define VALUE_BOX_FROM 1e14

// Called before a walk, with level 0, and at each level of it. Keeps two stack slots free for that level, and enough
// for the functions below.
static inline void value_make_room(lua_State *L, unsigned level) {
  enum { LEVELS_AT_ONCE = 4, SPARE_SLOTS = 6 };
  if (level % LEVELS_AT_ONCE == 0)
    lua_checkstack(L, LEVELS_AT_ONCE * 2 + SPARE_SLOTS);
}

// Marks the table on top of the stack.
void value_mark_list(lua_State *L);
bool value_is_marked_list(lua_State *L, int index);

// Pushes the one box that holds the JSON number `text`.
void value_push_box(lua_State *L, Slice text);
// Absent if the value is no box.
Slice value_box_text(lua_State *L, int index);
