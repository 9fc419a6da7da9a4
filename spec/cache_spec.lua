local t = require "spec.support"
local rig = require "spec.support.cache"

local reply = rig.reply

local HANDLERS = [[
mg.route("GET /mutate", function()
  local input = { tenant = "t", user = "u", id = "list" }
  table.insert(assert(item(input)).value, "added")
  return item(input)
end)
mg.route("GET /numbers/{id}", function(req)
  return item { tenant = 7, user = mg.json.integer "9007199254740993", id = req.params.id }
end)
mg.route("GET /drop-numbers", function()
  return { dropped = main:invalidate(7, mg.json.integer "9007199254740993") }
end)
mg.route("GET /exact", function()
  assert(main:set("exact", mg.json.decode '[[],{},9007199254740993,null,false]', 60))
  table.insert(main:get "exact", "added")
  return mg.json.encode(main:get "exact")
end)
mg.route("GET /misuse", function()
  local function problem(...)
    return select(2, pcall(...))
  end
  return {
    none = problem(item.invalidate, item, nil),
    hole = problem(main.invalidate, main, "a", nil),
    table = problem(main.invalidate, main, {}),
    dot = problem(main.invalidate, "a"),
    key = problem(main.get, main, nil),
    value = problem(main.set, main, "k", nil, "1m"),
    ttl = problem(main.set, main, "k", 1, 0),
    nan = select(2, main:set("k", 0 / 0, "1m")).kind,
  }
end)
]]

rig.each_backend(describe, "a cache", function(options)
  local upstream, cache, gateway

  setup(function()
    upstream = t.upstream()
    cache = rig.start(upstream.url, options(), HANDLERS, { errors = { '"kind":"status"', '"kind":"mapping"' } })
    gateway = cache.gateway
  end)

  before_each(function()
    assert(cache:run "invalidate")
  end)

  local function fill(...)
    upstream:on("/any", reply "filled")
    for _, partition in ipairs { ... } do
      cache:read("/item/" .. partition .. "/any")
    end
  end

  describe("keys", function()
    it("answer a repeated call without the upstream", function()
      upstream:on("/a", reply(1), reply(2))
      assert.matches("fwd=miss", gateway:get("/item/t/u/a").headers["cache-status"])
      for _ = 1, 4 do
        local again = gateway:get "/item/t/u/a"
        assert.same({ 1, "moongate; hit" }, { again.json.value, again.headers["cache-status"] })
      end
      assert.equal(1, upstream:count "/a")
    end)

    it("keep declarations, callers' tokens and partitions apart, in fetches and in entries", function()
      upstream:on("/b", reply(1, true), reply(2, true), reply(3, true), reply(4, true), reply(5, true))
      local calls = {
        { "/item/ab/c/b" },
        { "/item/a/bc/b" },
        { "/twin/ab/c/b" },
        { "/item/ab/c/b", { Authorization = "Bearer one" } },
        { "/item/ab/c/b", { Authorization = "Bearer two" } },
      }
      local connections = {}
      for index, call in ipairs(calls) do
        connections[index] = gateway:start("GET " .. call[1], { headers = call[2] })
        upstream:arrived(index, "/b")
      end
      upstream:release "/b"
      for index, call in ipairs(calls) do
        assert.equal(index, connections[index]:reply().json.value)
        assert.equal(index, cache:read(unpack(call)))
      end
      assert.equal(5, cache:run "entries")
    end)
  end)

  describe("fetches", function()
    it("are one for 1,000 concurrent misses on two workers", function()
      upstream:on("/crowd", reply("once", true), reply "twice")
      local connections = cache:start("/item/t/u/crowd", 1000)
      upstream:arrived(1, "/crowd")
      upstream:release "/crowd"
      for _, each in ipairs(t.replies(connections)) do
        assert.equal("once", each.json.value)
      end
      assert.equal(1, upstream:count "/crowd")
    end)

    it("are one also when misses keep coming while the fetch ends", function()
      for round = 1, 20 do
        upstream:on("/race" .. round, reply(round))
        t.replies(gateway:start_many(30, "GET /item/t/u/race" .. round))
        assert.equal(1, upstream:count("/race" .. round))
      end
    end)

    it("go on for the others when the first caller leaves", function()
      upstream:on("/left", reply("kept", true))
      local first = cache:start("/item/t/u/left")[1]
      local others = cache:start("/item/t/u/left", 4)
      upstream:arrived(1, "/left")
      first:close()
      others[1]:close()
      cache:figures()
      upstream:release "/left"
      for index = 2, 4 do
        assert.equal("kept", others[index]:reply().json.value)
      end
      assert.equal(1, upstream:count "/left")
    end)

    it("stop when the last caller leaves, and are not joined afterwards", function()
      upstream:on("/alone", reply("unwanted", true), reply "wanted")
      local connections = cache:start("/item/t/u/alone", 4)
      upstream:arrived(1, "/alone")
      for _, connection in ipairs(connections) do
        connection:close()
      end
      t.eventually(function()
        return upstream:last("/alone").abandoned
      end, "the fetch to be cancelled")
      assert.equal("wanted", cache:read "/item/t/u/alone")
    end)

    it("share a failure, but store only what mapped cleanly", function()
      upstream:on("/bad", { status = 500, hold = true }, { json = { other = 1 } }, reply "good")
      local connections = cache:start("/item/t/u/bad", 3)
      upstream:arrived(1, "/bad")
      upstream:release "/bad"
      for _, each in ipairs(t.replies(connections)) do
        assert.equal("status", each.json.kind)
      end
      assert.equal("mapping", gateway:get("/item/t/u/bad").json.kind)
      assert.equal(0, cache:run "entries")
      assert.equal("good", cache:read "/item/t/u/bad")
    end)

    it("give each caller a result of its own to change", function()
      upstream:on("/list", reply { "only" })
      assert.same({ "only" }, cache:read "/mutate")
    end)

    it("survive a reload, as do entries", function()
      fill "t/u"
      upstream:on("/across", reply("old config", true))
      local before = cache:start("/item/t/u/across")[1]
      assert(gateway:reload())
      local after = cache:start("/item/t/u/across")[1]
      upstream:arrived(1, "/across")
      upstream:release "/across"
      assert.same({ "old config", "old config" }, { before:reply().json.value, after:reply().json.value })
      assert.equal(2, cache:run "entries")
    end)
  end)

  describe("expiry", function()
    it("ends an entry after its ttl, when it is neither counted nor dropped", function()
      upstream:on("/short", reply(1), reply(2))
      cache:read "/brief/t/u/short"
      t.sleep(0.06)
      assert.equal(0, cache:run "entries")
      assert.equal(2, cache:read "/brief/t/u/short")
      t.sleep(0.06)
      assert.equal(0, cache:run("invalidate", "t"))
    end)

    it("comes sooner by the reply's validity, and one that has passed stores nothing", function()
      upstream:on("/valid", { json = { value = 1, expires_in = 0.05 } }, { json = { value = 2, expires_in = 0 } })
      cache:read "/item/t/u/valid"
      t.sleep(0.06)
      assert.equal(2, cache:read "/item/t/u/valid")
      assert.equal(0, cache:run "entries")
    end)
  end)

  describe("invalidation", function()
    it("drops a partition, those that begin with some values, or all, whichever remote filled them", function()
      fill("a/x", "a/y", "a/z", "ab/x", "b/x", "b/a")
      cache:read "/twin/a/x/any"
      assert.equal(0, cache:run("invalidate", "a", "x", "deeper"))
      assert.equal(0, cache:run("invalidate", "x"))
      assert.equal(2, gateway:post("/item/invalidate", { "a", "x" }).json.value)
      assert.equal(5, gateway:post("/item/entries", "[]").json.value)
      assert.equal(2, cache:run("invalidate", "a"))
      assert.equal(0, cache:run("invalidate", "a"))
      upstream:on("/any", reply "again")
      assert.same({ "again", "filled" }, { cache:read "/item/a/y/any", cache:read "/item/ab/x/any" })
      assert.equal(4, cache:run "invalidate")
      assert.equal(0, cache:run "entries")
    end)

    it("compares values as text", function()
      fill()
      cache:read "/numbers/any"
      assert.equal(0, cache:run("invalidate", "7", "9007199254740992"))
      assert.equal(1, cache:run("invalidate", "7", "9007199254740993"))
      cache:read "/numbers/any"
      assert.equal(1, gateway:get("/drop-numbers").json.dropped)
    end)

    for title, values in pairs { partition = { "t", "u" }, beginning = { "t" }, ["whole cache"] = {} } do
      it("of its " .. title .. " keeps a running fetch from being joined or stored", function()
        upstream:on("/slow", reply("before", true), reply "after")
        local early = cache:start("/item/t/u/slow")[1]
        upstream:arrived(1, "/slow")
        assert.equal(0, cache:run("invalidate", unpack(values)))
        assert.equal("after", cache:read "/item/t/u/slow")
        upstream:release "/slow"
        assert.equal("before", early:reply().json.value)
        assert.equal("after", cache:read "/item/t/u/slow")
      end)
    end

    it("leaves a running fetch of another partition alone", function()
      upstream:on("/other", reply("kept", true), reply "refetched")
      local early = cache:start("/item/t/u/other")[1]
      upstream:arrived(1, "/other")
      cache:run("invalidate", "t", "v")
      upstream:release "/other"
      early:reply()
      assert.equal("kept", cache:read "/item/t/u/other")
    end)
  end)

  describe("stale entries", function()
    local function age(id, ...)
      upstream:on("/" .. id, ...)
      cache:read("/aging/t/u/" .. id)
      t.sleep(0.005)
      return "/aging/t/u/" .. id
    end

    local function read_until(path, wanted)
      t.eventually(function()
        local answer = gateway:get(path)
        return answer.json.value == wanted or answer.status == wanted
      end, path .. " to give " .. wanted)
    end

    it("are served while one refresh runs", function()
      local path = age("s1", reply "old", reply("new", true))
      for _ = 1, 6 do
        local answer = gateway:get(path)
        assert.same({ "old", "moongate; hit; detail=stale" }, { answer.json.value, answer.headers["cache-status"] })
      end
      upstream:arrived(2, "/s1")
      assert.equal(2, upstream:count "/s1")
      upstream:on("/s1", reply "new"):release "/s1"
      read_until(path, "new")
    end)

    it("are served while refreshes fail", function()
      local path = age("s2", reply "old", { status = 503 })
      t.eventually(function()
        assert.equal("old", cache:read(path))
        return upstream:count "/s2" > 3
      end)
    end)

    for _, status in ipairs { 401, 403, 404 } do
      it("end when the upstream answers " .. status, function()
        read_until(age("s" .. status, reply "old", { status = status }), status)
        assert.equal(0, cache:run "entries")
      end)
    end

    it("end when a newer reply may not be kept", function()
      read_until(age("s3", reply "old", { json = { value = "new", expires_in = 0 } }), "new")
    end)

    it("are not served past the reply's validity", function()
      local path = age("s4", { json = { value = "old", expires_in = 0.05 } }, reply "new")
      t.sleep(0.05)
      assert.equal("new", cache:read(path))
    end)

    it("are not served after an invalidation", function()
      local path = age("s5", reply "old", reply "new")
      assert.equal(1, cache:run("invalidate", "t"))
      assert.equal("new", cache:read(path))
    end)
  end)

  describe("a handler's own values", function()
    it("are set, replaced, read and deleted", function()
      assert.is_nil(cache:run("get", "k"))
      assert.is_true(cache:run("set", "k", { n = 1 }, "1m"))
      assert.is_true(cache:run("set", "k", false, "1m"))
      assert.is_false(cache:run("get", "k"))
      assert.equal(1, cache:run "entries")
      assert.is_true(cache:run("delete", "k"))
      assert.is_false(cache:run("delete", "k"))
      assert.is_nil(cache:run("get", "k"))
      assert.equal(0, cache:run "entries")
    end)

    it("are exact JSON, and copies", function()
      assert.equal("[[],{},9007199254740993,null,false]", gateway:get("/exact").body)
    end)

    it("expire", function()
      cache:run("set", "k", 1, "20ms")
      t.sleep(0.03)
      assert.is_nil(cache:run("get", "k"))
    end)

    it("go with the whole cache, and with no partition", function()
      cache:run("set", "k", 1, "1m")
      assert.equal(0, cache:run("invalidate", "k"))
      assert.equal(1, cache:run "invalidate")
      assert.is_nil(cache:run("get", "k"))
    end)

    it("may be large #bulky", function()
      local large = ("0123456789"):rep(600000)
      assert.is_true(cache:run("set", "k", large, "1m"))
      assert(cache:run("get", "k") == large)
    end)
  end)

  it("raises for misuse, at the operator's line, and drops nothing", function()
    fill "a/x"
    local problems = gateway:get("/misuse").json
    assert.matches("gateway.lua:%d+: invalidate: partition value 1 must be .* not nil", problems.none)
    assert.matches("partition value 2", problems.hole)
    assert.matches("not a table", problems.table)
    assert.matches("with a colon", problems.dot)
    assert.matches("the key must be", problems.key)
    assert.matches("cache:delete", problems.value)
    assert.matches("positive duration", problems.ttl)
    assert.equal("input", problems.nan)
    assert.equal(1, cache:run "entries")
  end)

  it("keeps to maxEntries, and refuses a value over maxBytes", function()
    local small = rig.start(upstream.url, options "maxEntries = 2, maxBytes = 4096")
    for key = 1, 5 do
      assert.is_true(small:run("set", key, key, 60 + key))
    end
    assert.same({ 2, 5, 3 }, { small:run "entries", (small:run("get", 5)), small:figures().evictions })
    local stored, err = small:run("set", "k", ("x"):rep(5000), "1m")
    assert.is_nil(stored)
    assert.matches("maxBytes is 4096", err.message)
    upstream:on("/huge", reply(("x"):rep(5000)))
    assert.equal(5000, #small:read "/item/t/u/huge")
    assert.equal(2, small:run "entries")
  end)
end)
