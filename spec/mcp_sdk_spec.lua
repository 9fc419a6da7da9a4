local t = require "spec.support"

local CONFIG = [[
local function route(path, tool, version)
  local remote = mg.remote(path, {
    input = { a = "number?", b = "number?", zone = "string?" },
    client = { transport = "mcp", mcp = { url = os.getenv "MCP_URL", tool = tool, protocolVersion = version } },
    request = {
      { input = "a", argument = "a" }, { input = "b", argument = "b" }, { input = "zone", argument = "zone" },
    },
    response = { mappings = { { path = "/sum", output = "sum" } } },
  })
  mg.route("POST /" .. path, function(req)
    local output, err = remote(req:json())
    return output or { kind = err.kind, message = err.message }
  end)
end
for _, tool in ipairs { "add", "fail", "ping" } do
  route(tool, tool)
end
for _, version in ipairs { "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28" } do
  route(version, "add", version)
end
]]

local function start(kind)
  local server = t.node("mcp_server.mjs", { kind })
  return server, t.gateway(CONFIG, { env = { MCP_URL = server.url .. "/mcp" }, workers = 2 })
end

local function restart(server, kind)
  server:kill()
  return t.node("mcp_server.mjs", { kind, server.port })
end

local function assert_each_gets_its_own_sum(gateway)
  local callers = {}
  for a = 1, 20 do
    callers[a] = gateway:start("POST /add", { json = { a = a, b = 100, zone = " Zürich" } })
  end
  for a, reply in ipairs(t.replies(callers)) do
    assert.same({ sum = a + 100 }, reply.json)
  end
end

describe("a server built on the official SDK", function()
  for _, kind in ipairs { "legacy-sessions", "legacy-json", "modern-only", "both-eras" } do
    it(("is called, reports its tool's error, and may restart (%s)"):format(kind), function()
      local server, gateway = start(kind)
      assert_each_gets_its_own_sum(gateway)
      assert.same({ kind = "tool", message = "Out of stock." }, gateway:post("/fail", "{}").json)
      restart(server, kind)
      assert_each_gets_its_own_sum(gateway)
    end)
  end

  it("may be replaced by one of the other era, and back", function()
    local server, gateway = start "legacy-sessions"
    assert_each_gets_its_own_sum(gateway)
    server = restart(server, "modern-only")
    assert_each_gets_its_own_sum(gateway)
    restart(server, "legacy-sessions")
    assert_each_gets_its_own_sum(gateway)
  end)

  it("is called in each revision that a remote pins", function()
    local _, gateway = start "both-eras"
    for _, version in ipairs { "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28" } do
      assert.same({ sum = 3 }, gateway:post("/" .. version, { a = 1, b = 2 }).json)
    end
  end)

  it("has its ping answered, and its session closed when the gateway stops", function()
    local server, gateway = start "legacy-sessions"
    assert.same({ sum = 0 }, gateway:post("/ping", "{}").json)
    gateway:stop()
    assert.truthy(server:wait_output "session closed")
  end)
end)
