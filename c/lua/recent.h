// Spares a call that Lua makes again and again the work of checking its input, making its key and decoding its result.
//
// Each worker remembers, for inputs of a few scalars, the key that they led to and a Lua function that builds the
// output. The shared cache is still asked every time, so expiry and invalidation need nothing from here.
#pragma once

#include "lua/gateway.h"
#include "remote/callable.h"

enum { RECENT_MOST_FIELDS = 6 };

typedef struct Recent Recent;

// Tells one call from another. Lua keeps one copy of each string, so its address stands for its text.
typedef struct Signature {
  const Callable *callable; // NULL for a call that cannot be remembered
  uint64_t hash;
  uint64_t types; // one byte for each field
  uint64_t words[2 * RECENT_MOST_FIELDS];
} Signature;

// It lasts as long as the generation.
Recent *recent_open(Gateway *gateway);

// Of a call with the input at `index`.
Signature recent_signature(lua_State *L, int index, const Callable *callable);

// Pushes the output of a remembered call that the cache can answer; else false. It may run Lua, and so raise.
// `compile` is the stack index of moongate.constructor.
bool recent_push(Recent *recent, lua_State *L, const Signature *signature, int compile);

// Notes that the call with the input at `index` was a hit under `key`.
void recent_note(Recent *recent, lua_State *L, int index, const Signature *signature, const Digest *key);
