# Compiles lua/ and config/starter/ into the program and the module, so that neither depends on where it is installed.
file(GLOB_RECURSE embedded_paths CONFIGURE_DEPENDS lua/* config/starter/*)

set(index 0)
foreach(path IN LISTS embedded_paths)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
  string(REGEX REPLACE "^[a-z]+/(.*)" "\\1" name ${name})
  string(APPEND embedded_data "EMBED(${index}, \"${path}\")\n")
  string(APPEND embedded_table "  {\"${name}\", embedded_${index}, embedded_${index}_end},\n")
  math(EXPR index "${index} + 1")
endforeach()

set(EMBEDDED_SOURCE ${PROJECT_BINARY_DIR}/embedded.c)
file(CONFIGURE OUTPUT ${EMBEDDED_SOURCE} @ONLY CONTENT [[
#include "lua/embedded.h"

#define EMBED(n, path) \
  __asm__(".pushsection .rodata\n.globl embedded_" #n ", embedded_" #n "_end\n" \
          "embedded_" #n ": .incbin \"" path "\"\nembedded_" #n "_end:\n.popsection"); \
  __attribute__((visibility("hidden"))) extern const char embedded_##n[], embedded_##n##_end[];

@embedded_data@
const EmbeddedFile embedded_files[] = {
@embedded_table@  {0, 0, 0},
};
]])
set_source_files_properties(${EMBEDDED_SOURCE} PROPERTIES OBJECT_DEPENDS "${embedded_paths}" COMPILE_OPTIONS -fno-lto)
