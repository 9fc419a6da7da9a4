local t = require "spec.support"
local testing = require "moongate.testing"

local CONFIG = [[
local mg = require "moongate"
mg.resources { dir = "secrets" }
mg.cache("accounts", { redis = "redis://redis.invalid:6379" })
mg.oauth2("vendor", { url = "https://id.invalid/token", clientId = "me", resource = "crm" })
local account = mg.remote("account", {
  input = { tenant = "string", id = "integer" },
  output = { name = "string" },
  client = { transport = "http", http = { method = "GET", url = "https://crm.invalid/{tenant}/accounts/{id}" } },
  credential = { resource = "crm", header = "Authorization" },
  request = { { input = "tenant", path = "tenant" }, { input = "id", path = "id" } },
  response = { mappings = { { path = "/name", output = "name" } } },
  cache = { name = "accounts", ttl = "1m", stale = "1m", partition = { "tenant" } },
})
mg.remote("order", {
  client = { transport = "http", http = { method = "PUT", url = "https://shop.invalid/orders", timeout = "2s" } },
  credential = { resource = "vendor", header = "Authorization" },
  request = { { input = "sku", body = "/sku" } },
  retry = { attempts = 2, backoff = "10m" },
})
mg.remote("weather", {
  client = { transport = "mcp", mcp = { url = "https://tools.invalid/mcp", tool = "forecast" } },
  request = { { input = "city", argument = "location" } },
  response = { mappings = { { path = "/degrees", output = "degrees" } } },
})
local bridge = mg.toolbridge("voice", { manifestUrl = "https://v.invalid/m", invokeUrl = "https://v.invalid/c" })
local user = mg.auth.jwt { jwks = "https://id.invalid/jwks", issuer = "https://id.invalid", audience = "api" }
mg.route("GET /accounts/{id}", { auth = user, call = account, bind = { tenant = "auth.tenant" } })
mg.route("POST /echo", function(req) return { json = req:json(), tag = req:query "tag", h = req:header "X-H" } end)
mg.route("GET /nap", { timeout = "2h", handler = function()
  local began = mg.now()
  mg.sleep(3600)
  return { slept = mg.now() - began }
end })
mg.route("GET /forever", function() mg.sleep(1e9) end)
mg.route("GET /raise", function() error "broken" end)
mg.route("GET /tool", function() return (bridge:execute({ id = "s", credential = "c" }, "search", {})) end)
mg.route("GET /files/{name}", function(req) return mg.forward(req, "https://files.invalid/{name}") end)
]]

describe("moongate.testing", function()
  local path, gateway
  setup(function()
    path = t.folder({ ["gateway.lua"] = CONFIG }).path .. "/gateway.lua"
  end)
  before_each(function()
    gateway = testing.load(path, { resources = { crm = "Bearer test" } })
  end)
  after_each(function()
    gateway:close()
  end)

  local function get_account()
    return gateway:request("GET /accounts/7", { auth = { tenant = "acme" } })
  end

  it("runs the router, the mapper and the cache against a stub", function()
    gateway:stub("account", { status = 200, json = { name = "Ada", private = 1 } })
    local reply = get_account()
    assert.are.same({ 200, '{"name":"Ada"}', { name = "Ada" } }, { reply.status, reply.body, reply.json })
    assert.are.equal("moongate; hit", get_account().headers["Cache-Status"])
    local sent = gateway:calls "account"
    assert.are.same({ 1, "GET", "https://crm.invalid/acme/accounts/7" }, { #sent, sent[1].method, sent[1].url })
    assert.are.same({ "Bearer test", "Bearer test" }, { sent[1].headers.Authorization, sent[1].headers.authorization })
  end)

  it("runs the route's own check unless auth stands in for it", function()
    gateway:stub("account", { json = { name = "Ada" } })
    assert.are.equal(200, get_account().status)
    assert.are.equal(401, gateway:request("GET /accounts/7").status)
  end)

  it("moves its clock only when told, and finishes background work", function()
    gateway:stub("account", function()
      return { json = { name = "version " .. #gateway:calls "account" } }
    end)
    get_account()
    gateway:advance "59s"
    assert.are.equal("version 1", get_account().json.name)
    gateway:advance "2s"
    assert.are.equal("version 1", get_account().json.name)
    assert.are.equal("version 2", get_account().json.name)
  end)

  it("lets a handler's waits and deadline pass in no time", function()
    assert.are.same({ slept = 3600 }, gateway:request("GET /nap").json)
    assert.are.equal(504, gateway:request("GET /forever").status)
  end)

  it("sends headers, a query and a JSON body", function()
    local reply = gateway:request("POST /echo?tag=a%20b", { json = { n = 1 }, headers = { ["X-H"] = "h" } })
    assert.are.same({ json = { n = 1 }, tag = "a b", h = "h" }, reply.json)
  end)

  it("fails a call as a timeout or a transport error", function()
    for fail, status in pairs { timeout = 504, transport = 502 } do
      gateway:stub("account", { fail = fail })
      local reply = get_account()
      assert.are.same({ status, fail }, { reply.status, reply.json.kind })
    end
  end)

  it("stubs an OAuth client by name and a remote by URL prefix, the longest first", function()
    gateway:stub("vendor", { json = { access_token = "t1", token_type = "Bearer", expires_in = 3600 } })
    gateway:stub("https://shop.invalid/", { status = 500 })
    gateway:stub("https://shop.invalid/orders", { status = 204 })
    assert.are.same({}, gateway:call("order", { sku = "a" }))
    local sent = gateway:calls("https://shop.invalid/")[1]
    assert.are.same({ "Bearer t1", { sku = "a" } }, { sent.headers.Authorization, sent.json })

    gateway:stub("order", { delay = "3s" })
    assert.are.equal("timeout", select(2, gateway:call("order", { sku = "a" })).kind)
  end)

  it("stubs an MCP remote with a tool's result", function()
    gateway:stub("weather", { structuredContent = { degrees = 21 } })
    assert.are.same({ degrees = 21 }, gateway:call("weather", { city = "Oslo" }))
    assert.are.same({ location = "Oslo" }, gateway:calls("weather")[1].json)
    gateway:stub("weather", { isError = true, content = { { type = "text", text = "no such city" } } })
    local _, err = gateway:call("weather", { city = "Atlantis" })
    assert.are.same({ "tool", "no such city" }, { err.kind, err.message })
  end)

  it("stubs a toolbridge, and what is forwarded", function()
    gateway:stub("voice", { json = { status = "ok", result_text = "9 to 5" } })
    assert.are.same({ result = "9 to 5" }, gateway:request("GET /tool").json)
    gateway:stub("https://files.invalid/", { status = 206, body = "bytes" })
    local reply = gateway:request "GET /files/a"
    assert.are.same({ 206, "bytes" }, { reply.status, reply.body })
  end)

  it("fails the spec for a call with no stub, even one whose failure is swallowed", function()
    local _, raised = pcall(gateway.request, gateway, "GET /tool")
    assert.matches('testing_spec.lua:%d+: POST https://v.invalid/c has no stub; add gateway:stub%("voice"', raised)
  end)

  it("fails the spec for a stub that raises, or that is misspelled", function()
    gateway:stub("account", function()
      error "from the stub"
    end)
    assert.error_matches(get_account, "from the stub")
    assert.error_matches(function()
      gateway:stub("acount", {})
    end, 'did you mean "account"')
    assert.error_matches(function()
      gateway:stub("account", { jsno = {} })
    end, 'did you mean "json"')
  end)

  it("keeps the log for the spec to read", function()
    local reply = gateway:request "GET /raise"
    local entry = gateway:logs()[1]
    assert.are.equal(reply.json.requestId, entry.requestId)
    assert.matches("gateway.lua:%d+: broken", entry.message)
  end)

  it("keeps gateways apart", function()
    gateway:stub("account", { json = { name = "Ada" } })
    get_account()
    local other = testing.load(path, { resources = { crm = "Bearer test" } })
    other:stub("account", { json = { name = "Grace" } })
    assert.are.same({ name = "Grace" }, other:call("account", { tenant = "acme", id = 7 }))
  end)

  it("raises a mistake in the config", function()
    local _, raised = pcall(testing.load, t.folder({ ["broken.lua"] = "x = 1" }).path .. "/broken.lua")
    assert.matches("broken.lua:1: cannot assign", raised)
  end)

  it("opens no socket", function()
    local function sockets()
      return select(2, t.run({ "sh", "-c", "ls -l /proc/$PPID/fd" }).stdout:gsub("socket:", ""))
    end
    local before = sockets()
    local other = testing.load(path, { resources = { crm = "Bearer test" } })
    other:stub("account", { json = { name = "Ada" } })
    assert(other:call("account", { tenant = "acme", id = 7 }))
    assert.are.equal(before, sockets())
  end)
end)
