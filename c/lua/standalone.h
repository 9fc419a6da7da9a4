// Moongate inside a Lua state that no gateway owns: plain luajit, busted, and the command line.
#pragma once

#include "lua/gateway.h"

// A gateway with its own process, loop and transport, whose calls block. It lasts until the state closes. May raise.
Gateway *standalone_open(lua_State *L);
