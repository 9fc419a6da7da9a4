// Turns what a handler returned into the reply.
#pragma once

#include "lua/gateway.h"

// Answers the exchange, now or later, from the table at `index`. It runs after the handler has returned, with `req` at
// index 1, and must not raise or run Lua code.
typedef void ReplyAction(lua_State *L, int index, Gateway *gateway, Exchange *exchange);

// Pushes a metatable. When a handler returns a table that has it, `action` makes the reply.
void reply_push_metatable(lua_State *L, ReplyAction *action);

// Answers from the `count` values on top of the stack.
void reply_send(lua_State *L, int count, Gateway *gateway, Exchange *exchange);

// The failure that a function's `count` return values stand for, or NULL if they are a success.
Result *reply_failure(lua_State *L, int count);

// Adds `respond`, `json` and `is_reply` to the table on top of the stack.
void reply_open(lua_State *L);
