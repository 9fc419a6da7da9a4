local calls = require "spec.support.calls"
local core = require "moongate.core"
local mcp = require "spec.support.mcp"
local mg = require "moongate"
local t = require "spec.support"

local LEGACY, fails = mcp.LEGACY, calls.fails

local CONFIG = [[
local function route(path, client)
  client.url, client.tool = os.getenv "MCP_URL", "probe"
  mg.route("GET /" .. path, { bind = { user = "query.user" }, call = mg.remote(path, {
    input = { user = "string?" },
    client = { transport = "mcp", mcp = client },
    request = { { input = "user", header = "X-User" } },
    response = { mappings = { { path = "/n", output = "n" } } },
  }) })
end
route("call", {})
route("hasty", { timeout = "1s" })
route("two", { maxSessions = 2 })
mg.route("GET /ready", function() end)
]]

local function header_values(requests, name)
  local values = {}
  for index, request in ipairs(requests) do
    values[index] = request.headers[name]
  end
  return values
end

local function repeated(count, reply, last)
  local replies = {}
  for index = 1, count do
    replies[index] = reply
  end
  replies[count + 1] = last
  return unpack(replies)
end

local function assert_all_succeed(connections)
  for _, reply in ipairs(t.replies(connections)) do
    assert.same({ 200, { n = 1 } }, { reply.status, reply.json })
  end
end

describe("an MCP session", function()
  local upstream
  setup(function()
    upstream = t.upstream()
  end)

  local function start(errors)
    local server = mcp.server(upstream, LEGACY)
    return server, t.gateway(CONFIG, { env = { MCP_URL = server.url }, workers = 2, errors = errors })
  end

  -- Both workers have read what was sent to them before.
  local function settle(gateway)
    t.replies(gateway:start_many(4, "GET /ready"))
  end

  it("is opened once for concurrent callers on all workers, and never sees a request id twice", function()
    local server, gateway = start()
    server:on("initialize", mcp.welcome(LEGACY, { hold = true }))
    local callers = gateway:start_many(100, "GET /call")
    server:arrived(1, "initialize")
    server:release "initialize"
    assert_all_succeed(callers)
    assert.same({ 1, 1, 100 }, { server:count "server/discover", server:count "initialize", server:count "tools/call" })
    local seen = {}
    for _, request in ipairs(server:requests()) do
      assert.is_nil(seen[request.id or request])
      seen[request.id or request] = true
    end
  end)

  it("belongs to the exact headers that opened it", function()
    local server = mcp.server(upstream, LEGACY)
    local remote, other = mcp.remote(server), mcp.remote(server, { header = { ["X-Plan"] = "free" } })
    assert(remote { user = "ada" } and remote { user = "bob" } and remote {} and other { user = "ada" })
    assert(mcp.remote(server, { tool = "another" }) { user = "ada" })
    local sessions = header_values(server:requests "tools/call", "mcp-session-id")
    assert.same({ "session-2", "session-4", "session-6", "session-8", "session-2" }, sessions)
  end)

  for _, status in ipairs { 404, 400 } do
    it("that is refused with " .. status .. " is reopened once for all callers, who resend once", function()
      local server, gateway = start()
      assert.equal(200, gateway:get("/call").status)
      server:speak(LEGACY):on("tools/call", repeated(20, { status = status, hold = true }, { body = mcp.ONE }))
      local callers = gateway:start_many(20, "GET /call")
      server:arrived(20, "tools/call")
      server:release("tools/call", 10)
      server:arrived(30, "tools/call")
      server:release "tools/call"
      assert_all_succeed(callers)
      assert.same({ 0, 1 }, { server:count "server/discover", server:count "initialize" })
      assert.equal(40, server:count "tools/call")
      local initialize = server:last "initialize"
      assert.is_nil(initialize.headers["mcp-session-id"])
      assert.equal("session-" .. initialize.json.id, server:last("tools/call").headers["mcp-session-id"])
    end)
  end

  it("is not reopened without end", function()
    local server = mcp.server(upstream, LEGACY):on("tools/call", mcp.error(404, -32001))
    assert.is_false(fails("protocol", mcp.remote(server) {}).sent)
    assert.same({ 2, 2 }, { server:count "initialize", server:count "tools/call" })
  end)

  it("is kept when the server only finds fault with the arguments", function()
    local server = mcp.server(upstream, LEGACY):on("tools/call", mcp.error(400, -32602))
    fails("protocol", mcp.remote(server) {})
    assert.same({ 1, 1 }, { server:count "initialize", server:count "tools/call" })
  end)

  it("is replaced for the next call after a 401", function()
    local server = mcp.server(upstream, LEGACY):on("tools/call", { status = 401 }, { body = mcp.ONE })
    local remote = mcp.remote(server)
    fails("status", remote {})
    assert(remote {})
    assert.equal(2, server:count "initialize")
  end)

  it("is still opened for others when the caller that began it runs out of time", function()
    local server, gateway = start { "hasty" }
    server:on("initialize", { hold = true }, mcp.welcome(LEGACY))
    local hasty = gateway:start "GET /hasty"
    server:arrived(1, "initialize")
    local patient = gateway:start_many(4, "GET /call")
    assert.equal(504, hasty:reply().status)
    assert_all_succeed(patient)
  end)

  it("does not keep a caller waiting past its own deadline", function()
    local server, gateway = start { "hasty" }
    server:on("initialize", mcp.welcome(LEGACY, { hold = true }))
    local patient = gateway:start "GET /call"
    server:arrived(1, "initialize")
    assert.equal(504, gateway:get("/hasty").status)
    server:release "initialize"
    assert_all_succeed { patient }
  end)

  it("does not fail over a probe that carried someone else's credentials", function()
    local server, gateway = start()
    server:on("server/discover", { status = 429, hold = true }, mcp.error(400, -32000))
    local first = gateway:start "GET /call?user=mallory"
    server:arrived(1, "server/discover")
    local second = gateway:start "GET /call?user=ada"
    settle(gateway)
    gateway:allow_errors "429"
    server:release "server/discover"
    assert.equal(429, first:reply().status)
    assert_all_succeed { second }
  end)

  it("answers a ping while the call waits, and cancels the call when its client leaves", function()
    local server, gateway = start()
    server:on("tools/call", mcp.stream({ mcp.event '{"jsonrpc":"2.0","id":0,"method":"ping"}' }, { open = true }))
    local caller = gateway:start "GET /call"
    server:arrived(5)
    assert.equal('{"jsonrpc":"2.0","id":0,"result":{}}', server:last().body)
    caller:close()
    server:arrived(1, "notifications/cancelled")
    assert.equal(server:last("tools/call").json.id, server:last("notifications/cancelled").json.params.requestId)
  end)

  it("is closed when it is the least recently used past maxSessions, but not for a handshake that fails", function()
    local server, gateway = start { "status 403" }
    server:on("initialize", repeated(2, mcp.welcome(LEGACY), { status = 403 }))
    for _, user in ipairs { "ada", "bob", "mallory", "ada" } do
      assert.equal(user == "mallory" and 403 or 200, gateway:get("/two?user=" .. user).status)
    end
    assert.equal(0, server:count "DELETE")
    server:on("initialize", mcp.welcome(LEGACY))
    assert.equal(200, gateway:get("/two?user=cy").status)
    server:arrived(1, "DELETE")
    local closed = server:last("DELETE").headers
    assert.same({ "bob", "session-4" }, { closed["x-user"], closed["mcp-session-id"] })
    assert.equal(LEGACY, closed["mcp-protocol-version"])
    assert.equal(200, gateway:get("/two?user=ada").status)
    assert.same({ 1, 1 }, { server:count "initialize", server:count "DELETE" })
  end)

  it("is not closed under a call that still uses it", function()
    local server, gateway = start()
    server:on("tools/call", { body = mcp.ONE, hold = true })
    local callers = {}
    for index = 1, 10 do
      callers[index] = gateway:start("GET /two?user=" .. index)
    end
    server:arrived(10, "tools/call")
    assert.equal(0, server:count "DELETE")
    server:release "tools/call"
    assert_all_succeed(callers)
    server:arrived(8, "DELETE")
  end)

  it("is closed once it has been idle", function()
    local server = mcp.server(upstream, LEGACY)
    assert(core.mcp.list_tools { url = server.url, idle = 0.2 })
    t.eventually(function()
      mg.sleep(0.05)
      return server:last "DELETE"
    end, "the session's end")
    assert.equal("session-2", server:last("DELETE").headers["mcp-session-id"])
  end)

  it("is closed if its handshake fails halfway", function()
    local server, gateway = start { "status 500" }
    server:on("notifications/initialized", { status = 500 })
    assert.equal(502, gateway:get("/call").status)
    server:arrived(1, "DELETE")
  end)

  it("survives a reload, and is closed when the config no longer needs it", function()
    local server, gateway = start()
    assert.equal(200, gateway:get("/call").status)
    assert.is_true((gateway:reload()))
    assert_all_succeed(gateway:start_many(4, "GET /call"))
    assert.same({ 1, 1, 0 }, { server:count "server/discover", server:count "initialize", server:count "DELETE" })
    assert.is_true((gateway:reload 'mg.route("GET /ready", function() end)'))
    server:arrived(1, "DELETE")
  end)

  it("is closed when the gateway stops, after the calls in flight", function()
    local server, gateway = start()
    for user = 1, 50 do
      assert.equal(200, gateway:get("/call?user=" .. user).status)
    end
    server:on("tools/call", { body = mcp.ONE, hold = true })
    local caller = gateway:start "GET /call?user=1"
    server:arrived(1, "tools/call")
    gateway:signal "TERM"
    server:release "tools/call"
    assert_all_succeed { caller }
    assert.equal(0, gateway:wait())
    assert.equal(50, server:count "DELETE")
  end)

  it("does not hold a stop up for a server that never answers DELETE", function()
    local server, gateway = start()
    server:on("DELETE", { hold = true })
    for user = 1, 200 do
      assert.equal(200, gateway:get("/call?user=" .. user).status)
    end
    gateway:signal "TERM"
    assert.equal(0, gateway:wait(5))
    assert.is_true(server:count "DELETE" > 0)
  end)
end)
