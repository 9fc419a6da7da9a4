#include "lua/recent.h"

#include "base/memory.h"
#include "lua/value.h"

#include <stdlib.h>

// A key also covers the credential, which may be replaced at any time.
#define KEY_LIFETIME (100 * NANOS_MILLISECOND)
#define SPREAD UINT64_C(0x9e3779b97f4a7c15)

enum { SLOT_BITS = 10, SLOT_COUNT = 1 << SLOT_BITS, LARGEST_OUTPUT = 2048, HITS_BEFORE_COMPILING = 32 };

typedef struct Slot {
  Signature signature;
  uint64_t rival; // the hash of another call that wanted the slot since this one last used it
  Digest key;
  Nanos key_until;
  Result *result; // what `hits` and `constructor` are for
  unsigned hits;
  int constructor; // references in the registry; 0 for none
  int anchor;      // keeps the signature's strings at their addresses
} Slot;

struct Recent {
  Gateway *gateway;
  Slot *slots[SLOT_COUNT];
};

static void close_recent(void *argument) {
  Recent *recent = argument;
  for (size_t i = 0; i < SLOT_COUNT; i++) {
    if (recent->slots[i])
      result_release(recent->slots[i]->result);
    free(recent->slots[i]);
  }
}

Recent *recent_open(Gateway *gateway) {
  Recent *recent = ARENA_NEW(&gateway->generation.arena, Recent);
  recent->gateway = gateway;
  generation_on_end(&gateway->generation, close_recent, recent);
  return recent;
}

// Adds the key and the value on top of the stack. False unless they are a name and a scalar.
static bool add_field(lua_State *L, Signature *signature, size_t count) {
  int type = lua_type(L, -1);
  uint64_t *words = &signature->words[2 * count];
  if (count == RECENT_MOST_FIELDS || lua_type(L, -2) != LUA_TSTRING)
    return false;
  words[0] = (uintptr_t)lua_tostring(L, -2);
  if (type == LUA_TSTRING)
    words[1] = (uintptr_t)lua_tostring(L, -1);
  else if (type == LUA_TNUMBER)
    memcpy(&words[1], &(lua_Number){lua_tonumber(L, -1)}, sizeof words[1]);
  else if (type == LUA_TBOOLEAN)
    words[1] = (uint64_t)lua_toboolean(L, -1);
  else
    return false;
  signature->types = signature->types << 8 | (uint64_t)type;
  signature->hash = ((signature->hash ^ words[0]) * SPREAD ^ words[1]) * SPREAD;
  return true;
}

Signature recent_signature(lua_State *L, int index, const Callable *callable) {
  Signature signature = {.hash = (uintptr_t)callable * SPREAD};
  int top = lua_gettop(L);
  bool plain = callable->cache.backend && lua_istable(L, index) && !lua_getmetatable(L, index);
  if (plain)
    lua_pushnil(L);
  for (size_t count = 0; plain && lua_next(L, index); count++) {
    plain = add_field(L, &signature, count);
    lua_pop(L, 1);
  }
  lua_settop(L, top);
  signature.callable = plain ? callable : NULL;
  return signature;
}

static Slot **place_of(Recent *recent, const Signature *signature) {
  return &recent->slots[signature->hash >> (64 - SLOT_BITS)];
}

static bool holds(const Slot *slot, const Signature *signature) {
  return memcmp(&slot->signature, signature, sizeof *signature) == 0;
}

static void forget(lua_State *L, int *reference) {
  if (*reference)
    luaL_unref(L, LUA_REGISTRYINDEX, *reference);
  *reference = 0;
}

// Takes over the reference to `result`, which may be NULL.
static void set_result(lua_State *L, Slot *slot, Result *result) {
  forget(L, &slot->constructor);
  result_release(slot->result);
  slot->result = result;
  slot->hits = 0;
}

bool recent_push(Recent *recent, lua_State *L, const Signature *signature, int compile) {
  Slot *slot = signature->callable ? *place_of(recent, signature) : NULL;
  if (!slot || !holds(slot, signature) || loop_now(recent->gateway->generation.loop) >= slot->key_until)
    return false;
  Result *result = callable_peek(signature->callable, &slot->key);
  if (!result)
    return false;
  slot->rival = 0;
  if (result == slot->result && slot->constructor) {
    result_release(result);
    lua_rawgeti(L, LUA_REGISTRYINDEX, slot->constructor);
    lua_call(L, 0, 1);
    return true;
  }

  value_push_result(L, result, signature->callable->output);
  if (result != slot->result)
    set_result(L, slot, result->length <= LARGEST_OUTPUT ? result_retain(result) : NULL);
  result_release(result);
  if (slot->result && ++slot->hits == HITS_BEFORE_COMPILING) {
    lua_pushvalue(L, compile);
    lua_pushvalue(L, -2);
    lua_call(L, 1, 1);
    // In plain Lua, a finalizer may have made a call that took the slot meanwhile.
    if (lua_isfunction(L, -1) && slot->hits == HITS_BEFORE_COMPILING)
      slot->constructor = luaL_ref(L, LUA_REGISTRYINDEX);
    else
      lua_pop(L, 1);
  }
  return true;
}

static void anchor_strings(lua_State *L, int index, Slot *slot) {
  forget(L, &slot->anchor);
  lua_createtable(L, 0, RECENT_MOST_FIELDS);
  for (lua_pushnil(L); lua_next(L, index);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
  slot->anchor = luaL_ref(L, LUA_REGISTRYINDEX);
}

void recent_note(Recent *recent, lua_State *L, int index, const Signature *signature, const Digest *key) {
  if (!signature->callable)
    return;
  Slot **place = place_of(recent, signature);
  Slot *slot = *place ? *place : (*place = memory_zeroed(sizeof *slot));
  if (!holds(slot, signature)) {
    // A call takes the slot only by coming twice in a row, so that calls which never repeat cost next to nothing.
    bool repeated = slot->rival == signature->hash;
    slot->rival = signature->hash;
    if (!repeated)
      return;
    anchor_strings(L, index, slot);
    set_result(L, slot, NULL);
    slot->signature = *signature;
  }
  slot->rival = 0;
  slot->key = *key;
  slot->key_until = loop_now(recent->gateway->generation.loop) + KEY_LIFETIME;
}
