// The files under lua/, compiled in by embed.cmake.
#pragma once

typedef struct EmbeddedFile {
  const char *name; // such as "moongate/init.lua"; NULL ends the list
  const char *begin;
  const char *end;
} EmbeddedFile;

extern const EmbeddedFile embedded_files[];
