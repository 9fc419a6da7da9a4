-- Each limit at its default, against far more than it allows, on the optimised build with its memory capped.
local mcp = require "spec.support.mcp"
local t = require "spec.support"

local MIB = 1024 * 1024
local CAP = 400 * MIB

local CONFIG = [[
  local UP = os.getenv "UP"
  local response = { mappings = { { path = "/0", output = "first" } } }
  local function client(method, path)
    return { transport = "http", http = { method = method, url = UP .. path } }
  end
  local tool = { transport = "mcp", mcp = { url = UP .. "/reply", tool = "tool", protocolVersion = "2026-07-28" } }
  local held = mg.remote("held", { client = client("POST", "/held"), request = { { input = "n", body = "/n" } } })
  local bridge = mg.toolbridge("voice", { manifestUrl = UP .. "/reply", invokeUrl = UP .. "/reply" })

  mg.route("GET /", function() return "ok" end)
  mg.route("GET /http", { call = mg.remote("http", { client = client("GET", "/reply"), response = response }) })
  mg.route("GET /mcp", { call = mg.remote("mcp", { client = tool }) })
  mg.route("GET /bridge", function()
    local session = { id = "s", credential = "c" }
    return { manifest = select(2, bridge:definitions(session)).kind, call = bridge:execute(session, "tool", {}) }
  end)
  mg.route("POST /held", { call = held, bind = { n = "body.n" } })
  mg.route("POST /json", function(req) return req:json() end)
  mg.publish { mcp = "/tools", auth = false, tools = { held } }
]]

local function zeros(bytes)
  return "[" .. ("0,"):rep(bytes / 2 - 2) .. "0]"
end

describe("with its memory capped, the gateway", function()
  local up

  setup(function()
    up = t.upstream():on("/reply#tools/list", mcp.result('{"tools":[]}', { fill = true }))
  end)

  --- Runs `action`, which must be quick and leave the peak under `peak` MiB. Then all the room must come back.
  local function within(peak, settings, action)
    local server = ('mg.server { admin = { listen = "127.0.0.1:0" }, %s }\n'):format(settings)
    local gateway = t.gateway(server .. CONFIG, { optimised = true, env = { UP = up.url }, errors = { '"kind":"' } })
    assert.equal(0, t.run({ "prlimit", "--pid", gateway.pid, "--data=" .. CAP }).status)
    action(gateway)
    assert.equal("ok", gateway:get("/").body)
    assert.is_true(gateway:cpu() < 5, "seconds of CPU: " .. gateway:cpu())
    assert.is_true(gateway:memory "VmHWM" < peak * MIB, "MiB at the peak: " .. gateway:memory "VmHWM" / MIB)
    t.eventually(function()
      return t.request(gateway.admin, "GET /metrics").body:find "\nmoongate_buffered_bytes 0\n"
    end, "the room to come back")
  end

  it("refuses a head, and a body of either framing, without keeping the rest", function()
    local chunk = "100000\r\n" .. ("x"):rep(MIB) .. "\r\n"
    within(50, "", function(gateway)
      for opening, status in pairs {
        ["X: "] = 431, ["Content-Length: 99999999999\r\n\r\n"] = 413, ["Transfer-Encoding: chunked\r\n\r\n"] = 413,
      } do
        local connection = gateway:connect():send("POST /json HTTP/1.1\r\nHost: a\r\n" .. opening)
        for _ = 1, 100 do
          connection:send(status == 431 and chunk:sub(9, -3) or chunk)
        end
        assert.equal(status, connection:reply().status)
      end
    end)
  end)

  it("refuses JSON that nests five million deep, in a request and in a reply", function()
    local deep = ("["):rep(5e6) .. ("]"):rep(5e6)
    up:on("/reply", { body = deep })
    within(100, "", function(gateway)
      assert.equal(400, gateway:post("/json", deep).status)
      assert.equal("decode", gateway:get("/http").json.kind)
    end)
  end)

  for name, reply in pairs {
    ["a reply of 1 GB"] = { chunks = { (" "):rep(1e6) }, times = 1000 },
    ["a gzip bomb"] = { body = (" "):rep(1e5), times = 2000, gzip = true },
    ["an event that never ends"] = {
      chunks = { "data: " .. (" "):rep(1e6) .. "\n" }, times = 1000,
      headers = { ["Content-Type"] = "text/event-stream" },
    },
  } do
    it(("refuses %s at 64 MiB, and from a toolbridge at 1 MiB"):format(name), function()
      up:on("/reply", reply)
      within(25, "", function(gateway)
        local outcome = gateway:get("/bridge").json
        assert.same({ "size", "tool_call_failed" }, { outcome.manifest, outcome.call.error.code })
      end)
      within(100, "", function(gateway)
        assert.equal("size", gateway:get("/http").json.kind)
        assert.equal("size", gateway:get("/mcp").json.kind)
      end)
    end)
  end

  it("refuses 50 endless replies at once within maxBufferedBytes", function()
    up:on("/reply", { chunks = { (" "):rep(1e6) }, times = 1000 })
    within(100, "maxBufferedBytes = 16 * 1024 * 1024", function(gateway)
      for _, reply in ipairs(t.replies(gateway:start_many(50, "GET /http"))) do
        assert.equal(503, reply.status)
      end
    end)
  end)

  it("refuses 50 bodies of 10 MiB at once within maxBufferedBytes", function()
    local request = "POST /json HTTP/1.1\r\nHost: a\r\nContent-Length: 10485760\r\n\r\n" .. (" "):rep(10 * MIB - 1)
    within(100, "maxBufferedBytes = 35 * 1024 * 1024", function(gateway)
      local connections, refused = {}, 0
      for index = 1, 50 do
        connections[index] = gateway:connect():send(request)
      end
      for _, connection in ipairs(connections) do
        refused = refused + (connection:send("1"):reply().status == 503 and 1 or 0)
      end
      assert.is_true(refused >= 47, refused)
    end)
  end)

  it("reads the densest reply of 10 MiB in 15 times its size", function()
    up:on("/reply", { body = zeros(10 * MIB) })
    within(165, "", function(gateway)
      assert.same({ first = 0 }, gateway:get("/http").json)
    end)
  end)

  for path, form in pairs {
    ["/held"] = '{"n":1,"more":%s}',
    ["/tools"] = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"held","arguments":{"n":1},"x":%s}}',
  } do
    it(("counts what dense JSON takes once it is parsed against maxBufferedBytes (%s)"):format(path), function()
      local request = { json = form:format(zeros(4 * MIB)) }
      up:on("/held", { hold = true })
      within(150, "maxBufferedBytes = 64 * 1024 * 1024", function(gateway)
        local first = gateway:start("POST " .. path, request)
        up:arrived(1, "/held")
        for _ = 1, 3 do
          assert.equal(503, gateway:request("POST " .. path, request).status)
        end
        up:release "/held"
        assert.equal(200, first:reply().status)
      end)
    end)
  end
end)

describe("after large bodies, the gateway", function()
  it("gives their memory back", function()
    local up = t.upstream():on("/held", { json = {} }):on("/reply", { body = zeros(2 * MIB) })
    local gateway = t.gateway(CONFIG, { optimised = true, env = { UP = up.url } })
    local idle = gateway:memory()
    assert.equal(200, gateway:post("/held", ('{"n":1,"text":"%s"}'):format(("x"):rep(8 * MIB))).status)
    assert.equal(200, gateway:get("/http").status)
    assert.is_true(gateway:memory "VmHWM" > idle + 16 * MIB)
    t.eventually(function()
      return gateway:memory() < idle + 4 * MIB
    end, "the memory to come back")
  end)
end)
