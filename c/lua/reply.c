#include "lua/reply.h"

#include "base/memory.h"
#include "base/text.h"
#include "lua/bind.h"
#include "lua/failure.h"
#include "lua/value.h"

// A metatable's action is a userdata under this key, which no operator's table would use by chance.
#define ACTION_SLOT (-7411)
#define KEPT_SCRATCH_BYTES ((size_t)256 * 1024)

// The members of what mg.respond returns.
enum { STATUS = 1, BODY, HEADER_LINES, HAS_CONTENT_TYPE };

void reply_push_metatable(lua_State *L, ReplyAction *action) {
  lua_newtable(L);
  *(ReplyAction **)lua_newuserdata(L, sizeof action) = action;
  lua_rawseti(L, -2, ACTION_SLOT);
}

static ReplyAction *action_of(lua_State *L, int index) {
  if (!lua_istable(L, index) || !lua_getmetatable(L, index))
    return NULL;
  lua_rawgeti(L, -1, ACTION_SLOT);
  ReplyAction **action = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return action ? *action : NULL;
}

// A string is plain text, nil is no body, and anything else is JSON.
static void send_value(lua_State *L, int index, Gateway *gateway, Exchange *exchange, int status, bool typed) {
  if (lua_isnil(L, index)) {
    exchange_reply(exchange, status, SLICE_NONE, SLICE_NONE);
  } else if (lua_type(L, index) == LUA_TSTRING) {
    exchange_reply(exchange, status, typed ? SLICE_NONE : SLICE("text/plain; charset=utf-8"),
                   bind_check_slice(L, index));
  } else {
    // Taken out of the gateway, since sending may go on to serve a pipelined request.
    Buffer json = gateway->reply;
    gateway->reply = (Buffer){0};
    Result *failure = value_encode(L, index, &json, FAILURE_INTERNAL);
    if (failure)
      exchange_fail(exchange, failure);
    else
      exchange_reply(exchange, status, typed ? SLICE_NONE : SLICE("application/json"), buffer_slice(&json));
    json.length = 0;
    if (gateway->reply.data || json.capacity > KEPT_SCRATCH_BYTES)
      buffer_free(&json);
    else
      gateway->reply = json;
  }
}

Result *reply_failure(lua_State *L, int count) {
  int first = lua_gettop(L) - count + 1;
  if (count >= 2 && !lua_toboolean(L, first) && !lua_isnil(L, first + 1))
    return failure_read(L, first + 1);
  // An `err` returned on its own is still a failure: as JSON it would show the upstream's address.
  return count >= 1 && failure_is(L, first) ? failure_read(L, first) : NULL;
}

void reply_send(lua_State *L, int count, Gateway *gateway, Exchange *exchange) {
  int first = lua_gettop(L) - count + 1;
  int status = exchange->route->status;
  Result *failure = reply_failure(L, count);
  ReplyAction *action = count > 0 ? action_of(L, first) : NULL;
  if (failure)
    exchange_fail(exchange, failure);
  else if (action)
    action(L, first, gateway, exchange);
  else if (count == 0 || lua_isnil(L, first))
    exchange_reply(exchange, status ? status : 204, SLICE_NONE, SLICE_NONE);
  else
    send_value(L, first, gateway, exchange, status ? status : 200, false);
}

static void send_response(lua_State *L, int index, Gateway *gateway, Exchange *exchange) {
  int base = lua_gettop(L);
  for (int member = STATUS; member <= HAS_CONTENT_TYPE; member++)
    lua_rawgeti(L, index, member);
  buffer_append(exchange->reply_headers, bind_optional_slice(L, base + HEADER_LINES));
  send_value(L, base + BODY, gateway, exchange, (int)lua_tointeger(L, base + STATUS),
             lua_toboolean(L, base + HAS_CONTENT_TYPE));
}

static bool is_set_by_server(Slice name) {
  static const char *const NAMES[] = {"content-length", "transfer-encoding", "connection", "date", "x-request-id"};
  for (size_t i = 0; i < COUNT_OF(NAMES); i++)
    if (slice_equal_folded(name, slice_of(NAMES[i])))
      return true;
  return false;
}

// Pops a value, and adds its line to the text at `lines`.
static void add_header_line(lua_State *L, int lines, Slice name) {
  if (!lua_isstring(L, -1) || !text_is_header_value(bind_check_slice(L, -1)))
    luaL_error(L, "mg.respond: header %s must be text without line breaks or control characters", name.data);
  lua_pushfstring(L, "%s%s: %s\r\n", lua_tostring(L, lines), name.data, lua_tostring(L, -1));
  lua_replace(L, lines);
  lua_pop(L, 1);
}

// Pushes the lines for the table of headers at `index`, and then whether they give a content type.
static void push_header_lines(lua_State *L, int index) {
  bool typed = false;
  lua_pushliteral(L, "");
  int lines = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, index); lua_settop(L, lines + 1)) {
    if (lua_type(L, -2) != LUA_TSTRING || !text_is_token(bind_check_slice(L, -2)))
      luaL_error(L, "mg.respond: each key of headers must be a header's name");
    Slice name = bind_check_slice(L, -2);
    if (is_set_by_server(name))
      continue;
    typed = typed || slice_equal_folded(name, SLICE("content-type"));
    if (!lua_istable(L, -1)) {
      add_header_line(L, lines, name);
      continue;
    }
    for (int i = 1; i <= (int)lua_objlen(L, -1); i++) {
      lua_rawgeti(L, -1, i);
      add_header_line(L, lines, name);
    }
  }
  lua_pushboolean(L, typed);
}

static int respond(lua_State *L) {
  lua_Number status = lua_tonumber(L, 1);
  if (lua_type(L, 1) != LUA_TNUMBER || !(status >= 200 && status <= 599) || status != (int)status)
    return luaL_error(L, "mg.respond: the status must be a whole number from 200 to 599");
  lua_settop(L, 3);
  lua_createtable(L, HAS_CONTENT_TYPE, 0);
  if (!lua_isnil(L, 3)) {
    luaL_checktype(L, 3, LUA_TTABLE);
    push_header_lines(L, 3);
    lua_rawseti(L, 4, HAS_CONTENT_TYPE);
    lua_rawseti(L, 4, HEADER_LINES);
  }
  for (int member = STATUS; member <= BODY; member++) {
    lua_pushvalue(L, member);
    lua_rawseti(L, 4, member);
  }
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_setmetatable(L, 4);
  return 1;
}

// json(text) is a 200 reply whose body is already JSON.
static int respond_json(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  lua_createtable(L, 1, 0);
  lua_pushvalue(L, 1);
  lua_rawseti(L, -2, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_setmetatable(L, -2);
  return 1;
}

static void send_json(lua_State *L, int index, Gateway *gateway, Exchange *exchange) {
  (void)gateway;
  lua_rawgeti(L, index, 1);
  exchange_reply(exchange, 200, SLICE("application/json"), bind_optional_slice(L, -1));
}

static int is_reply(lua_State *L) {
  lua_pushboolean(L, action_of(L, 1) != NULL);
  return 1;
}

void reply_open(lua_State *L) {
  reply_push_metatable(L, send_response);
  luaL_setfuncs(L, (const luaL_Reg[]){{"respond", respond}, {"is_reply", is_reply}, {0}}, 1);
  reply_push_metatable(L, send_json);
  luaL_setfuncs(L, (const luaL_Reg[]){{"json", respond_json}, {0}}, 1);
}
