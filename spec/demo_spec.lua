-- scripts/run serves the optimised build.
local cjson = require "cjson"
local t = require "spec.support"

local function start_demo(port)
  local demo = t.spawn({ "scripts/run" }, { env = { DEMO_PORT = port, DEMO_ADMIN_PORT = 0 } })
  demo:wait_output("Ctrl%-C stops the demo", 300)
  demo.url = demo:stdout():match "gateway%.lua at (%S+)"
  return demo
end

describe("scripts/run", function()
  local demo, tour

  setup(function()
    demo, tour = start_demo(0), {}
    for line in demo:stdout():gmatch "\n  (curl [^\n]+)" do
      local output = t.run({ "sh", "-c", line }, { env = { no_proxy = "*" } }).stdout
      table.insert(tour, { status = output:match "\nCache%-Status: ([^\r]+)", json = cjson.decode(output:match "{.*") })
    end
    assert.equal(8, #tour)
  end)

  it("shows a mapped call", function()
    local account = tour[1].json
    assert.is_number(account.fetchedAt)
    assert.same(
      { name = "Front desk", roles = { "admin", "billing" }, plan = "enterprise", fetchedAt = account.fetchedAt },
      account
    )
  end)

  it("shows a cache hit", function()
    assert.matches("fwd=", tour[1].status)
    assert.matches("hit", tour[2].status)
    assert.same(tour[1].json, tour[2].json)
  end)

  it("shows an invalidation", function()
    assert.same({ dropped = 1 }, tour[3].json)
    assert.matches("fwd=", tour[4].status)
    assert.is_true(tour[4].json.fetchedAt > tour[1].json.fetchedAt)
  end)

  it("shows an MCP remote", function()
    assert.same({ summary = "Clear, with a full moon", celsius = 14.5 }, tour[5].json)
  end)

  it("shows a voice backend listing and invoking a session's tools", function()
    assert.equal("opening_hours", tour[6].json.tools[1].name)
    assert.same({ hours = "09:00 to 18:00" }, tour[7].json.data)
  end)

  it("shows the cached call as an MCP tool", function()
    assert.same(tour[4].json, tour[8].json.result.structuredContent)
  end)

  it("prints the console's address", function()
    local page = t.request(demo:stdout():match "Console: (%S+)", "GET /")
    assert.equal(200, page.status)
    assert.matches("^text/html", page.headers["content-type"])
  end)

  it("prints a token that lets the console reload", function()
    local console, token = demo:stdout():match "Console: (%S+)\nIts token: (%x+)\n"
    assert.equal(32, #token)
    assert.equal(401, t.request(console, "POST /reload").status)
    assert.equal(200, t.request(console, "POST /reload", { headers = { Authorization = "Bearer " .. token } }).status)
  end)

  it("moves to free ports when one is taken", function()
    local second = start_demo(demo.url:match "%d+$")
    assert.matches("A port is taken", second:stderr())
    assert.not_equal(demo.url, second.url)
    assert.equal(200, t.request(second.url, "GET /forecast/Oslo").status)
  end)

  it("takes its servers with it when it is stopped", function()
    assert.equal(0, demo:terminate())
    assert.error_matches(function()
      t.connect(demo.url)
    end, "refused")
  end)
end)

describe("the demo's config", function()
  it("serves an account from a stub that has only a name, roles and an expiry", function()
    local gateway = require("moongate.testing").load("config/gateway.lua", { resources = { crm = "Bearer test" } })
    gateway:stub("account", { json = { profile = { name = "Ada" }, roles = { "admin" }, expires_in = 60 } })
    local reply = gateway:request("GET /accounts/7", { auth = { tenant = "acme" } })
    assert.same({ name = "Ada", roles = { "admin" } }, reply.json)
  end)
end)
