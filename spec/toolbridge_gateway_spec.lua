local t = require "spec.support"

local CREDENTIAL = "very-secret-credential"
local MANIFEST = { version = "speechkit.toolbridge.v1", tools = { { name = "search" } } }

local CONFIG = [[
  local redis = os.getenv "BRIDGE_REDIS"
  local store = redis and mg.cache("shared", { redis = redis }).name
  local up = os.getenv "UP" or "http://localhost"
  local bridge = mg.toolbridge("voice", {
    manifestUrl = up .. "/manifest", invokeUrl = up .. "/call", store = store, timeout = os.getenv "BRIDGE_TIMEOUT",
  })
  local function session(req)
    return { id = req.params.id, credential = "very-secret-credential-" .. req.params.id }
  end
  local function invoke(req)
    local payload = bridge:execute(session(req), "search", {})
    return payload.result or payload.error.code
  end
  mg.route("POST /invoke/{id}", invoke)
  mg.route("GET /invoke/{id}", invoke)
  mg.route("GET /tools/{id}", function(req)
    local tools, err = bridge:definitions(session(req))
    return { tools = tools, err = err }
  end)
  mg.route("POST /prefetch/{id}", function(req)
    bridge:prefetch(session(req))
  end)
  mg.route("POST /fill/{id}", function(req)
    -- Arguments that cannot be encoded are counted, and send nothing.
    local counted = 0
    for index = 1, 10000 do
      local _, ok = bridge:execute({ id = req.params.id .. "-" .. index, credential = "c" }, "search", "unencodable")
      counted = counted + (ok and 0 or 1)
    end
    return tostring(counted)
  end)
]]

local function tally(connections, counts)
  counts = counts or {}
  for _, reply in ipairs(t.replies(connections)) do
    counts[reply.body] = (counts[reply.body] or 0) + 1
  end
  return counts
end

describe("a toolbridge in a gateway", function()
  local up, gw

  setup(function()
    up = t.upstream()
    gw = t.gateway(CONFIG, { env = { UP = up.url }, workers = 2 })
  end)

  before_each(function()
    up:on("/call", { json = { status = "ok", result_text = "done" } })
  end)

  it("lets exactly 20 of 100 concurrent invokes of a session through", function()
    assert.same({ done = 20, tool_call_limit_exceeded = 80 }, tally(gw:start_many(100, "POST /invoke/busy")))
    assert.equal(20, up:count "/call")
  end)

  it("keeps counts and manifests across a reload", function()
    up:on("/manifest", { json = MANIFEST })
    gw:get "/tools/reloaded"
    assert.same({ done = 15 }, tally(gw:start_many(15, "POST /invoke/reloaded")))
    assert.is_true((gw:reload()))
    assert.same({ done = 5, tool_call_limit_exceeded = 10 }, tally(gw:start_many(15, "POST /invoke/reloaded")))
    assert.same(MANIFEST.tools, gw:get("/tools/reloaded").json.tools)
    assert.equal(1, up:count "/manifest")
  end)

  it("prefetches without waiting, and shares that fetch with concurrent callers", function()
    up:on("/manifest", { json = MANIFEST, hold = true })
    assert.equal(204, gw:request("POST /prefetch/early").status)
    up:arrived(1, "/manifest")
    local callers = gw:start_many(20, "GET /tools/early")
    up:release "/manifest"
    assert.same({ ['{"tools":[{"name":"search"}]}'] = 20 }, tally(callers))
    assert.equal(1, up:count "/manifest")
  end)

  it("passes the request's id and trace on", function()
    local traceparent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
    local reply = gw:get("/invoke/traced", { traceparent = traceparent })
    local sent = up:last("/call").headers
    assert.same({ reply.headers["x-request-id"], traceparent }, { sent["x-request-id"], sent.traceparent })
  end)

  it("drops an invoke when the handler that awaits it is stopped", function()
    up:on("/call", { hold = true })
    local client = gw:start "GET /invoke/leaving"
    up:arrived(1, "/call")
    client:reset()
    t.eventually(function()
      return up:last("/call").abandoned
    end, "the invoke to be abandoned")
  end)

  it("logs why an invoke failed, and shows the credential nowhere", function()
    local seen = {}
    for _, reply in ipairs { { reset = true }, { body = "<p>" .. CREDENTIAL }, { status = 401, echo = true } } do
      up:on("/call", reply):on("/manifest", reply)
      seen[#seen + 1] = gw:request("POST /invoke/leaky").body .. gw:get("/tools/leaky").body
    end
    assert.equal("decode", gw:wait_log("the reply is not JSON").kind)
    assert.not_matches(CREDENTIAL, table.concat(seen) .. gw:stdout() .. gw:stderr(), 1, true)
  end)

  it("counts a million sessions in under 100 MB, and then refuses new ones", function()
    local large = t.gateway(CONFIG, { env = { UP = up.url }, optimised = true })
    for batch = 1, 100 do
      assert.equal("10000", large:request("POST /fill/" .. batch).body)
    end
    assert.is_true(large:memory "VmHWM" < 100e6, tostring(large:memory "VmHWM"))
    assert.equal("tool_bridge_unavailable", large:request("POST /invoke/new").body)
    assert.equal("done", large:request("POST /invoke/1-1").body)
  end)

  it("holds the cap for two gateways that share a Redis, and refuses while it is down", function()
    local redis = t.redis()
    local options = { env = { UP = up.url, BRIDGE_REDIS = redis.url }, errors = { "[Rr]edis" } }
    local first, second = t.gateway(CONFIG, options), t.gateway(CONFIG, options)
    local here, there = first:start_many(50, "POST /invoke/fleet"), second:start_many(50, "POST /invoke/fleet")
    assert.same({ done = 20, tool_call_limit_exceeded = 80 }, tally(here, tally(there)))
    redis:kill()
    assert.equal("tool_bridge_unavailable", first:request("POST /invoke/other").body)
    assert.equal(20, up:count "/call")
  end)

  it("refuses within its own timeout while its Redis is frozen", function()
    local redis = t.redis()
    local env = { UP = up.url, BRIDGE_REDIS = redis.url, BRIDGE_TIMEOUT = "50ms" }
    local hasty = t.gateway(CONFIG, { env = env, workers = 1, errors = { "[Rr]edis" } })
    t.eventually(function()
      return hasty:request("POST /invoke/" .. t.now()).body == "done"
    end, "an invoke to be admitted")
    redis:signal "STOP"
    local refusal = hasty:request("POST /invoke/frozen").body
    redis:signal "CONT"
    assert.equal("tool_bridge_unavailable", refusal)
    assert.equal("cache", hasty:wait_log("the store did not answer in time").kind)
  end)
end)

describe("a toolbridge as time passes", function()
  local gateway

  before_each(function()
    local folder = t.folder { ["gateway.lua"] = 'local mg = require "moongate"\n' .. CONFIG }
    gateway = require("moongate.testing").load(folder.path .. "/gateway.lua")
  end)

  it("keeps a manifest for 5 minutes", function()
    gateway:stub("voice", { json = MANIFEST })
    for _, step in ipairs { { "0s", 1 }, { "299s", 1 }, { "2s", 2 } } do
      gateway:advance(step[1])
      gateway:request "GET /tools/s"
      assert.equal(step[2], #gateway:calls "voice")
    end
  end)

  it("keeps a count until it has been idle for 6 hours", function()
    gateway:stub("voice", { json = { status = "ok", result_text = "done" } })
    for _ = 1, 20 do
      gateway:request "POST /invoke/s"
    end
    local refused = "tool_call_limit_exceeded"
    for _, step in ipairs { { "5h59m", refused }, { "5h59m", refused }, { "6h1m", "done" } } do
      gateway:advance(step[1])
      assert.equal(step[2], gateway:request("POST /invoke/s").body)
    end
  end)
end)
