// A Failure as Lua sees it: the `err` table.
#pragma once

#include "lua/gateway.h"

void failure_push(lua_State *L, const Failure *failure);

// Pushes nil and `err`, releases the result, and returns 2.
int failure_return(lua_State *L, Result *failure);

// The failure that the value at `index` stands for: an `err`, or else FAILURE_INTERNAL with the value as its message.
Result *failure_read(lua_State *L, int index);
