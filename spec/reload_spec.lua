local t = require "spec.support"

local function config(version, extra)
  return ([[
    mg.server { admin = { listen = "127.0.0.1:0" }, %s }
    local store = mg.cache("store")
    local held = mg.remote("held", {
      client = { transport = "http", http = { method = "GET", url = os.getenv "UP" .. "/held" } },
    })
    mg.route("GET /version", function() return { version = %d, module = require "part" } end)
    mg.route("GET /held", function() assert(held {}) return { version = %d } end)
    mg.route("POST /count", function()
      local count = (store:get "count" or 0) + 1
      assert(store:set("count", count, "1h"))
      return { count = count }
    end)
    mg.route("GET /limited", { limit = { rate = 1, per = "1h" }, handler = function() end })
  ]]):format(extra or "", version, version)
end

describe("a reload", function()
  local upstream
  setup(function()
    upstream = t.upstream()
  end)

  local function start(text, options)
    options = options or {}
    options.env, options.files = { UP = upstream.url }, { ["part.lua"] = "return 'a'" }
    options.workers = options.workers == nil and 2 or options.workers
    upstream:on("/held", { hold = true })
    return t.gateway(text, options)
  end

  local function versions(clients)
    local seen = {}
    for _, client in ipairs(clients) do
      seen[client:request("GET /version").json.version] = true
    end
    return seen
  end

  it("changes every worker over, config and modules, on the connections that are open", function()
    local gateway = start(config(1))
    local clients = { gateway:connect(), gateway:connect(), gateway:connect(), gateway:connect() }
    assert.are.same({ [1] = true }, versions(clients))
    gateway.folder:write("part.lua", "return 'b'")
    assert(gateway:reload(config(2)))
    assert.are.same({ [2] = true }, versions(clients))
    assert.are.equal("b", gateway:get("/version").json.module)
  end)

  it("lets a request in flight finish on the old config, through a good reload and a broken one", function()
    local gateway = start(config(1))
    local client = gateway:start "GET /held"
    upstream:arrived(1, "/held")
    assert(gateway:reload(config(2)))
    local reloaded, entry = gateway:reload(config(3) .. "mg.route()")
    assert.is_false(reloaded)
    assert.matches("gateway.lua:%d+:", entry.message)
    assert.are.equal(2, gateway:get("/version").json.version)
    upstream:release "/held"
    assert.are.same({ version = 1 }, client:reply().json)
  end)

  it("ends a request of the old config at drainTimeout", function()
    local gateway = start(config(1, 'drainTimeout = "50ms"'), { errors = { "." } })
    local client = gateway:start "GET /held"
    upstream:arrived(1, "/held")
    assert(gateway:reload(config(2)))
    assert.are.equal(503, client:reply().status)
  end)

  it("keeps caches and counters", function()
    local gateway = start(config(1))
    assert.are.equal(1, gateway:post("/count", {}).json.count)
    assert.are.equal(204, gateway:get("/limited").status)
    assert(gateway:reload(config(2)))
    assert.are.equal(2, gateway:post("/count", {}).json.count)
    assert.are.equal(429, gateway:get("/limited").status)
  end)

  it("applies the server's new limits, also to connections that are open", function()
    local gateway = start(config(1), { errors = { "." } })
    local clients = { gateway:connect(), gateway:connect() }
    versions(clients)
    assert(gateway:reload(config(2, 'maxBodyBytes = 10, timeout = "50ms"')))
    assert.are.equal(413, clients[1]:request("POST /count", { body = ("x"):rep(11) }).status)
    assert.are.equal(504, clients[2]:request("GET /held").status)
  end)

  it("holds the counts so far against a new rate", function()
    local gateway = start(config(1))
    local function statuses()
      return { gateway:get("/limited").status, gateway:get("/limited").status }
    end
    assert.are.same({ 204, 429 }, statuses())
    assert(gateway:reload((config(2):gsub("rate = 1", "rate = 2"))))
    assert.are.same({ 204, 429 }, statuses())
  end)

  it("changes nothing when it is refused, not even a cache's size", function()
    local gateway = start(config(1))
    gateway:post("/count", {})
    assert.is_false((gateway:reload(config(2):gsub('"store"', '"store", { maxBytes = 1 }') .. "error 'broken'")))
    assert.are.equal(2, gateway:post("/count", {}).json.count)
  end)

  it("is refused as a whole when only the second worker fails to load", function()
    local gateway = start(config(1))
    local marker = gateway.folder.path .. "/loaded-once"
    local once = ('assert(not io.open %q, "second") io.open(%q, "w"):close()'):format(marker, marker)
    assert.is_false((gateway:reload(config(2) .. once)))
    assert.are.same({ [1] = true }, versions { gateway:connect(), gateway:connect(), gateway:connect() })
  end)

  it("is refused when a file changes between one worker's load and the next", function()
    local gateway = start(config(1))
    local rewrite = 'require "part"; local file = io.open("part.lua", "a"); file:write " "; file:close()'
    local reloaded, entry = gateway:reload(config(2) .. rewrite)
    assert.is_false(reloaded)
    assert.matches("changed while it was being loaded", entry.message)
  end)

  it("takes declarations in any order, as `pairs` gives them, and shares their results between workers", function()
    local text = [[
      mg.cache("store")
      local names, mappings = {}, {}
      for index = 1, 50 do names["name" .. index] = true end
      for name in pairs(names) do
        mg.route("GET /" .. name, { call = mg.operation(name, {
          cache = { name = "store", ttl = "1h" }, run = function() return { at = tostring {} } end,
        }) })
      end
    ]]
    local gateway = start(text, { workers = 4 })
    local bodies = t.replies(gateway:start_many(8, "GET /name1"))
    for _, reply in ipairs(bodies) do
      assert.are.equal(bodies[1].body, reply.body)
    end
    assert(gateway:reload(text .. [[
      for name in pairs(names) do table.insert(mappings, { path = "/" .. name, output = name }) end
      mg.remote("wide", {
        client = { transport = "http", http = { method = "GET", url = os.getenv "UP" } },
        response = { mappings = mappings },
      })
    ]]))
  end)

  it("refuses a change to listen or workers as needing a restart", function()
    local gateway = start(config(1, 'listen = "127.0.0.1:0", workers = 1'), { listen = false, workers = false })
    for key, settings in pairs {
      listen = 'listen = "127.0.0.2:0", workers = 1',
      workers = 'listen = "127.0.0.1:0", workers = 2',
    } do
      local reloaded, entry = gateway:reload(config(2, settings))
      assert.is_false(reloaded)
      assert.matches(key .. " changed from .* needs a restart", entry.message)
    end
    assert.are.equal(1, gateway:get("/version").json.version)
  end)

  it("a hundred times under load, some of them broken, drops nothing and gives its memory back", function()
    local gateway = start(config(0), { optimised = true })
    local clients = {}
    for index = 1, 16 do
      clients[index] = gateway:connect()
    end
    local function reload_under_load(version)
      for _, client in ipairs(clients) do
        client:send(("GET /version HTTP/1.1\r\nHost: h\r\n\r\n"):rep(20))
      end
      local broken = version % 5 == 0
      assert.are.equal(not broken, (gateway:reload(config(version) .. (broken and "error 'broken'" or ""))))
      for _, client in ipairs(clients) do
        for _ = 1, 20 do
          assert.are.equal(200, client:reply().status)
        end
      end
    end
    for version = 1, 4 do
      reload_under_load(version)
    end
    local level = gateway:memory()
    for version = 5, 104 do
      reload_under_load(version)
    end
    assert.are.same({ [104] = true }, versions(clients))
    t.eventually(function()
      return gateway:memory() < level + 2 * 2 ^ 20
    end, "memory to come back to its level")
  end)

  describe("and a stop:", function()
    it("SIGTERM fails /readyz first, and lets a request finish", function()
      local gateway = start(config(1))
      local client = gateway:start "GET /held"
      upstream:arrived(1, "/held")
      assert.are.equal(200, t.request(gateway.admin, "GET /readyz").status)
      gateway:signal "TERM"
      t.eventually(function()
        return t.request(gateway.admin, "GET /readyz").status == 503
      end, "/readyz to fail")
      assert.are.equal(200, t.request(gateway.admin, "GET /healthz").status)
      upstream:release "/held"
      assert.are.same({ version = 1 }, client:reply().json)
      assert.are.equal(0, gateway:wait())
    end)

    it("SIGTERM waits for no fetch that nobody awaits, of this config or an earlier one", function()
      local text = [[
        mg.server { drainTimeout = "1h", timeout = "1h" }
        mg.cache("store")
        local up = os.getenv "UP"
        local bridge = mg.toolbridge("voice", { manifestUrl = up .. "/held", invokeUrl = up, timeout = "1h" })
        mg.route("GET /prefetch/{key}", function(req) bridge:prefetch { credential = req.params.key } end)
        mg.route("GET /stale", { call = mg.remote("stale", {
          client = { transport = "http", http = { method = "GET", url = up .. "/stale" } },
          cache = { name = "store", ttl = "1ms", stale = "1h" },
        }) })
      ]]
      local gateway = start(text)
      upstream:on("/stale", {}, { hold = true })
      gateway:get "/prefetch/before"
      assert(gateway:reload(text))
      gateway:get "/prefetch/after"
      t.eventually(function()
        return gateway:get("/stale").status == 200 and upstream:count "/stale" == 2
      end, "a refresh")
      upstream:arrived(2, "/held")
      assert.is_false(upstream:requests("/held")[1].abandoned)
      gateway:stop()
    end)

    it("SIGTERM lets a prefetch finish for a request on another worker that awaits it", function()
      local gateway = start [[
        local up = os.getenv "UP"
        local bridge = mg.toolbridge("voice", { manifestUrl = up .. "/held", invokeUrl = up })
        mg.route("GET /prefetch", function() bridge:prefetch { credential = "c" } end)
        mg.route("GET /tools", function() return bridge:definitions { credential = "c" } end)
      ]]
      upstream:on("/held", { hold = true, json = { version = "speechkit.toolbridge.v1", tools = { { name = "a" } } } })
      local idle = gateway:connect()
      idle:request "GET /prefetch"
      local client = gateway:start "GET /tools"
      upstream:arrived(1, "/held")
      gateway:signal "TERM"
      idle:rest()
      upstream:release "/held"
      assert.are.same({ { name = "a" } }, client:reply().json)
      assert.are.equal(0, gateway:wait())
    end)

    it("SIGTERM waits no longer than drainTimeout", function()
      local gateway = start(config(1, 'drainTimeout = "50ms"'), { errors = { "." } })
      gateway:start "GET /held"
      upstream:arrived(1, "/held")
      gateway:signal "TERM"
      assert.are.equal(0, gateway:wait())
    end)
  end)
end)
