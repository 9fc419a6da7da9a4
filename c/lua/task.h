// Tasks: pooled coroutines that wait for C work. A binding that may have to wait looks like this:
//
//   Wait wait = task_wait(L, gateway);
//   return task_await(L, wait, thing_start(..., wait.call, wait.pending), task_push_value, type);
#pragma once

#include "lua/gateway.h"

typedef struct Task Task;

typedef struct Wait {
  Task *task;
  Call *call;
  Pending *pending;
} Wait;

// Raises where Lua cannot wait, so call it before holding anything.
Wait task_wait(lua_State *L, Gateway *gateway);

// Pushes what the Lua call returns, and gives their number. It must not raise or run Lua code, and it finds nothing of
// the call's arguments on the stack. It does not release the result.
typedef int TaskPush(lua_State *L, const Result *result, const void *context);

// Returns from the binding: at once if `result` is not NULL, else when `wait.pending` is finished. In a handler that
// suspends the coroutine; in plain Lua it blocks. A wait that passes the deadline is cancelled.
int task_await(lua_State *L, Wait wait, Result *result, TaskPush *push, const void *context);

// The decoded JSON (nil for a result of length 0), or nil and `err`. `context` is its Type, or NULL.
TaskPush task_push_value;
