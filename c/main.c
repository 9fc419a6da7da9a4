// The program is a Lua state that runs the command line.
#include "lua/gateway.h"

#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>

// Bodies of this size and less come from the heap and go back to it, which spares a page fault for every 4 KiB.
enum { LARGEST_HEAP_BLOCK = 32 * 1024 * 1024 };

static void prepare_process(void) {
  struct rlimit descriptors;
  if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
  mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK);
  mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_HEAP_BLOCK);
}

static int run_command_line(lua_State *L) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "moongate.cli.main");
  lua_call(L, 1, 1);
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

int main(int argc, char **argv) {
  prepare_process();
  lua_State *L = gateway_open_state();
  lua_pushcfunction(L, run_command_line);
  lua_newtable(L);
  for (int i = 0; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i);
  }
  int status = 1;
  if (lua_pcall(L, 1, 1, 0) == LUA_OK)
    status = (int)lua_tointeger(L, -1);
  else
    (void)fprintf(stderr, "moongate: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "failed");
  lua_close(L);
  return status;
}
