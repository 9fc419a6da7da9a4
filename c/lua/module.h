// What `require` finds in moongate.so. Each may be called again: busted does so for every spec file.
#pragma once

#include <lua.h>

#define MODULE_ENTRY __attribute__((visibility("default"))) int

MODULE_ENTRY luaopen_moongate(lua_State *L);
MODULE_ENTRY luaopen_moongate_testing(lua_State *L);
MODULE_ENTRY luaopen_moongate_core(lua_State *L);
