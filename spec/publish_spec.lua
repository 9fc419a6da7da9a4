local t = require "spec.support"

local LIST = { jsonrpc = "2.0", id = 1, method = "tools/list" }

describe("mg.publish", function()
  it("writes every kind of type as JSON Schema", function()
    local gateway = t.gateway [[
      mg.publish { mcp = "/mcp", auth = false, tools = { mg.operation("all", { run = print, input = {
        flag = mg.field("boolean", { default = false }),
        ratio = mg.field("number", { min = 0.5, max = 2 }),
        big = mg.field("integer", { optional = true, max = mg.json.integer "9007199254740993" }),
        size = mg.field("string", { enum = { "s", "m" }, min = 1, max = 3 }),
        tags = mg.field({ mg.field("string", { optional = true, enum = { "a" } }) }, { max = 5, default = {} }),
        counts = mg.field(mg.map { n = "integer?" }, { min = 1 }),
        extra = "any?",
      } }) } }
    ]]
    local expected = [[{"additionalProperties":false,"properties":{
      "big":{"maximum":9007199254740993,"type":"integer"},
      "counts":{"additionalProperties":
        {"additionalProperties":false,"properties":{"n":{"type":"integer"}},"type":"object"},
        "minProperties":1,"type":"object"},
      "extra":{},
      "flag":{"default":false,"type":"boolean"},
      "ratio":{"maximum":2,"minimum":0.5,"type":"number"},
      "size":{"enum":["s","m"],"maxLength":3,"minLength":1,"type":"string"},
      "tags":{"default":[],"items":{"enum":[null,"a"],"type":["string","null"]},"maxItems":5,"type":"array"}
    },"required":["counts","ratio","size"],"type":"object"}]]
    assert.equal(expected:gsub("%s", ""), gateway:post("/mcp", LIST).body:match '"inputSchema":(%b{})')
  end)

  it("lists 5,000 tools in order, and asks a shared allow once", function()
    local gateway = t.gateway [[
      local asked, tools = 0, {}
      local function allow() asked = asked + 1; return true end
      local call = mg.operation("call", { input = { id = "integer" }, run = print })
      for index = 1, 5000 do tools[index] = { call = call, name = "tool" .. index, allow = allow } end
      mg.publish { mcp = "/mcp", auth = function() return {} end, tools = tools }
      mg.route("GET /asked", function() return { asked } end)
    ]]
    local tools = gateway:post("/mcp", LIST).json.result.tools
    assert.same({ 5000, "tool1", "tool5000" }, { #tools, tools[1].name, tools[5000].name })
    assert.same({ 1 }, gateway:get("/asked").json)
  end)

  it("denies only its own tool when an allow raises, and logs why", function()
    local gateway = t.gateway [[
      local call = mg.operation("plain", { run = function() end })
      local guarded = { call = call, name = "guarded", allow = function(identity) return identity.roles.admin end }
      mg.publish { mcp = "/mcp", auth = function() return {} end, tools = { guarded, call } }
    ]]
    local tools = gateway:post("/mcp", LIST).json.result.tools
    assert.same({ 1, "plain" }, { #tools, tools[1].name })
    local request = { jsonrpc = "2.0", id = 1, method = "tools/call", params = { name = "guarded" } }
    assert.equal(-32602, gateway:post("/mcp", request).json.error.code)
    gateway:wait_log "gateway.lua:2: attempt to index"
  end)

  it("stops answering a batch once its reply is large #bulky", function()
    local gateway = t.gateway [[
      local wordy = mg.operation("wordy", { description = ("x"):rep(9 * 1024 * 1024), run = print })
      mg.publish { mcp = "/mcp", auth = false, tools = { wordy } }
    ]]
    local responses = gateway:post("/mcp", { LIST, LIST, LIST }).json
    assert.same({ "wordy", -32600 }, { responses[2].result.tools[1].name, responses[3].error.code })
  end)

  it("never gives structured content that is not an object, which older clients refuse", function()
    local gateway = t.gateway(
      [[
      local list = mg.operation("list", { run = function() return { 1 } end })
      mg.publish { mcp = "/mcp", auth = false, tools = { list } }
    ]],
      { errors = { '"kind":"mapping"' } }
    )
    local reply = gateway:post("/mcp", { jsonrpc = "2.0", id = 1, method = "tools/call", params = { name = "list" } })
    assert.is_nil(reply.body:find '"structuredContent":[^{]')
    assert.equal("text", reply.json.result.content[1].type)
  end)

  it("keeps its cap and its limit in `store`, for every gateway that shares it", function()
    local config = ([[
      mg.cache("fleet", { redis = %q })
      mg.publish {
        toolbridge = "/", auth = false, store = "fleet", maxCallsPerSession = 1, limit = { rate = 2, per = "1h" },
        tools = { mg.operation("nothing", { run = function() end }) },
      }
    ]]):format(t.redis().url)
    local first, second = t.gateway(config), t.gateway(config)
    local call = { tool = "nothing", session = { session_id = "s" } }
    assert.equal("ok", first:post("/call", call).json.status)
    assert.equal("tool_call_limit_exceeded", second:post("/call", call).json.error_code)
    assert.equal("limit", first:post("/call", call).json.error_code)
  end)

  it("serves an empty list of tools as a list", function()
    local gateway = t.gateway 'mg.publish { mcp = "/mcp", toolbridge = "/", auth = false, tools = {} }'
    assert.matches('"tools":[]', gateway:post("/mcp", LIST).body, 1, true)
    assert.matches('"tools":[]', gateway:get("/manifest").body, 1, true)
  end)

  it("keeps a bound input from the caller of a route too", function()
    local gateway = require "spec.support.published"()
    for _, body in ipairs { '{"tenant":"globex"}', '{"\\u0074enant":"globex","tenant":"globex"}' } do
      local reply = gateway:post("/whoami?tenant=globex&tenant=globex", body, { Authorization = "Bearer ada" })
      assert.same({ tenant = "acme" }, reply.json)
    end
  end)

  local PRELUDE = 'mg.cache("c", {}); local op = mg.operation("op", { run = print }); '
    .. 'local cached = mg.operation("cached", { input = { tenant = "string" }, run = print, '
    .. 'cache = { name = "c", ttl = "1m", partition = { "tenant" } } })\n'
  local OPEN = 'mcp = "/mcp", auth = false, '

  for options, message in pairs {
    ['mcp = "/mcp", tools = { op }'] = "auth: is required; give a way to identify callers, or false",
    ['mcp = "/mcp", auth = true, tools = { op }'] = "auth: must be a function",
    ["auth = false, tools = { op }"] = "serves nothing",
    ['mcp = "mcp", auth = false, tools = { op }'] = "mcp: must be a path",
    ['mcp = "/{tenant}", auth = false, tools = { op }'] = "mcp: must be a path",
    [OPEN] = "tools: is required",
    [OPEN .. "tool = { op }"] = 'did you mean "tools"',
    [OPEN .. "tools = { { call = print } }"] = "tools[1].call: must be a remote or an operation",
    [OPEN .. "tools = { op, op }"] = 'tools[2]: another tool is already named "op"',
    [OPEN .. 'tools = { { call = op, name = "look up" } }'] = "tools[1].name",
    [OPEN .. 'tools = { { call = op, description = "\\255" } }'] = "cannot describe the tool op",
    [OPEN .. "tools = { { call = op, allow = print } }"] = "tools[1].allow: needs an identity",
    [OPEN .. "tools = { cached }"] = "tools[1].bind.tenant: must be bound explicitly",
    [OPEN .. 'tools = { { call = cached, bind = { tenant = "auth.tenant" } } }'] = "needs an identity",
    [OPEN .. 'tools = { op }, store = "fleet"'] = "publish: store",
  } do
    it("refuses at load: " .. options, function()
      t.refuses(PRELUDE .. "mg.publish { " .. options .. " }", { "gateway.lua:2", message })
    end)
  end
end)
