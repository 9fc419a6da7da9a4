// A Failure as Lua sees it: the `err` table.
#pragma once

#include "lua/gateway.h"

void failure_push(lua_State *L, const Failure *failure);

// Pushes nil and `err`, releases the result, and returns 2.
int failure_return(lua_State *L, Result *failure);

// The failure that the value at `index` stands for: an `err`, or else FAILURE_INTERNAL with the value as its message.
Result *failure_read(lua_State *L, int index);

// The same for the error that ended the coroutine `thread`, with its traceback. `L` is scratch space.
Result *failure_read_raised(lua_State *L, lua_State *thread);

// Whether the value at `index` is an `err`.
bool failure_is(lua_State *L, int index);
