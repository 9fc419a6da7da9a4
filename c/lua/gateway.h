// One generation of a config together with the Lua state that declared it.
#pragma once

#include "server/server.h"

#include <lauxlib.h>
#include <lua.h>

typedef struct Gateway {
  Generation generation;
  CallServices services;
  ServerApp app;
  lua_State *state;
  struct Scheduler *scheduler;
} Gateway;
