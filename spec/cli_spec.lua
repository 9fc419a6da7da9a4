local t = require "spec.support"

describe("the command line", function()
  it("has help for the program and for each command", function()
    local help = t.moongate { "--help" }
    assert.are.equal(0, help.status)
    for command in ("run check call test init import openapi"):gmatch "%a+" do
      assert.matches("\n   " .. command .. " ", help.stdout)
      local own = t.moongate { command, "--help" }
      assert.are.equal(0, own.status)
      assert.matches("Usage: moongate " .. command, own.stdout)
    end
  end)

  it("exits with 2 for wrong usage", function()
    for _, arguments in ipairs {
      {},
      { "serve" },
      { "check", "--force" },
      { "check", "-c" },
      { "run", "--workers", "none" },
      { "run", "--listen", "8080" },
    } do
      local run = t.moongate(arguments)
      assert.are.equal(2, run.status)
      assert.matches("^Usage: moongate", run.stderr)
    end
  end)

  it("looks for gateway.lua, then config/gateway.lua, unless -c names a file", function()
    local function checked(files, ...)
      return t.moongate({ ... }, { cwd = t.folder(files).path })
    end
    local both = { ["gateway.lua"] = "", ["config/gateway.lua"] = "", ["other.lua"] = "" }
    assert.are.equal("gateway.lua is valid\n", checked(both, "check").stdout)
    assert.are.equal("config/gateway.lua is valid\n", checked({ ["config/gateway.lua"] = "" }, "check").stdout)
    assert.are.equal("other.lua is valid\n", checked(both, "check", "-c", "other.lua").stdout)
    assert.are.equal("other.lua is valid\n", checked(both, "-c", "other.lua", "check").stdout)
    for _, run in ipairs { checked({}, "check"), checked({}, "run", "-c", "gateway.lua") } do
      assert.are.equal(1, run.status)
      assert.matches("gateway.lua", run.stderr)
    end
  end)
end)

describe("moongate check", function()
  it("lists what is declared, marks routes without auth, and sends nothing", function()
    local upstream = t.upstream()
    local run = t.moongate({ "check" }, {
      env = { UP = upstream.url },
      config = [[
        mg.cache("results")
        local item = mg.remote("item", {
          client = { transport = "http", http = { method = "GET", url = os.getenv "UP" } },
          cache = { name = "results", ttl = "1m" },
        })
        local user = mg.auth.jwt { jwks = os.getenv "UP", issuer = "i", audience = "a" }
        mg.route("GET /open", { call = item })
        mg.route("GET /closed", { auth = user, handler = print })
        mg.publish { mcp = "/mcp", toolbridge = "/bridge", auth = user, tools = { item } }
      ]],
    })
    assert.are.equal(0, run.status, run.stderr)
    assert.matches("GET /open +calls item  %(no auth%)\n", run.stdout)
    assert.matches("GET /closed +handler\n", run.stdout)
    assert.matches("POST /mcp +handler\n", run.stdout)
    assert.matches("item +http remote, cached in results\n", run.stdout)
    assert.matches("item +calls item, at /mcp, /bridge\n", run.stdout)
    assert.are.equal(0, upstream:count())
  end)

  it("fails for keys that auth cannot use, without showing them", function()
    local config = [[
      mg.resources { dir = "." }
      mg.auth.apiKey { resource = "keys" }
      mg.auth.jwt { resource = "signing", issuer = "i", audience = "a" }
    ]]
    local expected = { '"keys" must be a JSON object', '"signing" holds no key' }
    local message = t.refuses(config, expected, { files = { keys = "hunter2", signing = "hunter2" } })
    assert.not_matches("hunter2", message)
  end)

  it("fails for a certificate that cannot be loaded", function()
    t.refuses('mg.server { listen = { address = "127.0.0.1:0", cert = "c.pem", key = "k.pem" } }', "c.pem")
  end)
end)

describe("moongate run", function()
  it("exits with 1 for a mistake in the config, or an address that is taken", function()
    local broken = t.moongate({ "run" }, { config = "mg.route()" })
    assert.are.equal(1, broken.status)
    assert.matches("^moongate: gateway.lua:1: ", broken.stderr)

    local address = "127.0.0.1:" .. t.gateway("").port
    local taken = t.moongate({ "run", "--listen", address }, { config = "" })
    assert.are.equal(1, taken.status)
    assert.matches(address, taken.stderr, 1, true)
    assert.not_matches("listening on", taken.stderr)
  end)
end)

describe("moongate test", function()
  local files = {
    ["other.lua"] = 'require("moongate").route("GET /a", function() return "a" end)',
    ["spec/a_spec.lua"] = [[
      local gateway = require("moongate.testing").load()
      it("passes", function() assert.are.equal("a", gateway:request("GET /a").body) end)
      it("fails", function() assert.are.equal("b", gateway:request("GET /a").body) end)
    ]],
    ["spec/b_spec.lua"] = [[
      local gateway = require("moongate.testing").load()
      it("passes too", function() assert.are.equal(404, gateway:request("GET /b").status) end)
    ]],
  }

  it("runs the operator's specs against the config, and exits with 1 if one fails", function()
    local run = t.moongate({ "test", "-c", "other.lua" }, { cwd = t.folder(files).path })
    assert.matches("2 successes / 1 failure / 0 errors", run.stdout)
    assert.are.equal(1, run.status)
  end)

  it("exits with 2 for an argument that busted does not know", function()
    local run = t.moongate { "test", "--nope" }
    assert.matches("--nope", run.stderr, 1, true)
    assert.are.equal(2, run.status)
  end)

  it("passes other arguments to busted", function()
    local run = t.moongate({ "test", "--filter", "passes", "-c", "other.lua" }, { cwd = t.folder(files).path })
    assert.matches("2 successes / 0 failures / 0 errors", run.stdout)
    assert.are.equal(0, run.status, run.stderr)
  end)
end)
