// The input is a line with a declaration, and then a call for its plan (see plans.h).
#include "harness.h"
#include "plans.h"

#include <luajit.h>

enum { INPUTS_PER_STATE = 1000 };

// libFuzzer cannot see into Lua, but steers by whatever is counted in this section.
__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t lines_run[1 << 14];

static void count_line(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  size_t place = (size_t)frame->currentline * 131 + (size_t)frame->lastlinedefined * 8191 + strlen(frame->source);
  lines_run[place % sizeof lines_run] = 1;
}

void fuzz_declaration(Slice input, Arena *arena) {
  static lua_State *L;
  static size_t inputs;
  if (inputs++ % INPUTS_PER_STATE == 0) {
    if (L)
      lua_close(L);
    L = plans_open();
    luaJIT_setmode(L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF); // compiled code calls no hook
    lua_sethook(L, count_line, LUA_MASKLINE, 0);
  }
  FuzzPlan compiled = plans_compile(L, fuzz_take_line(&input));
  if (compiled.plan)
    plans_exercise(&compiled, input, arena);
}
