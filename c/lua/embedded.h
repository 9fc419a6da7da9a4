// The files under lua/, and the starter project, compiled in by embed.cmake.
#pragma once

#include <lua.h>

typedef struct EmbeddedFile {
  const char *name; // such as "moongate/init.lua"; NULL ends the list
  const char *begin;
  const char *end;
} EmbeddedFile;

extern const EmbeddedFile embedded_files[];

// Lets `require` find moongate.core and every embedded module.
void embedded_install(lua_State *L);

// core.embedded() gives a table from each file's name to its text.
int embedded_read_all(lua_State *L);
