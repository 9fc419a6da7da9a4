local t = require "spec.support"

describe("JSON on its way through the gateway", function()
  local up, gw

  setup(function()
    up = t.upstream()
    gw = t.gateway(
      [[
      mg.cache("kept", {})
      local function remote(name, type, path, cache)
        return mg.remote(name, {
          input = {},
          output = { v = type },
          client = { transport = "http", http = { method = "GET", url = os.getenv "UP" .. "/doc" } },
          response = { mappings = { { path = path, output = "v" } } },
          cache = cache,
        })
      end
      local whole = remote("whole", "any", "")
      local cached = remote("cached", "any", "", { name = "kept", ttl = "1m" })
      local typed = remote("typed", { n = "number", i = "integer", list = { { n = "number" } } }, "")
      mg.route("GET /call", { call = whole })
      mg.route("GET /part", { call = remote("part", "any", "/a~1b/1/~0") })
      mg.route("GET /lua", function() return whole {} end)
      mg.route("GET /cached", function() return cached {} end)
      mg.route("GET /typed", function()
        local v = assert(typed {}).v
        return { type(v.n), type(v.i), type(v.list[1].n), tostring(v.i) }
      end)
      mg.route("POST /echo", function(req) return { v = assert(req:json()) } end)
      mg.route("GET /nan", function() return { v = 0 / 0 } end)
      ]],
      { env = { UP = up.url }, errors = { "JSON" } }
    )
  end)

  local function through(path, document)
    up:on("/doc", { body = document })
    local reply = gw:get(path)
    return reply.body:match '^{"v":(.*)}%s*$' or reply.json
  end

  it("keeps the text of a number that never enters Lua", function()
    local numbers = "[1.0,1E+2,-0,0.10000000000000000001,1e999999999,123456789012345678901234567890]"
    assert.equal(numbers, through("/call", numbers))
  end)

  it("keeps long integers, [] and {} through Lua and the cache", function()
    local document = '[9007199254740993,1767312000123456,{"required":[]},{"properties":{}},[1,null,3]]'
    assert.equal(document, through("/cached", document))
    assert.equal(document, through("/cached", "0"))
    assert.equal('{"v":' .. document .. "}", gw:post("/echo", document).body)
  end)

  it("boxes a long integer unless its declared type is number", function()
    local document = '{"n":9007199254740993,"i":2e15,"list":[{"n":9007199254740993}]}'
    assert.same({ "number", "userdata", "number", "2000000000000000" }, through("/typed", document))
  end)

  it("drops overridden duplicates from a value that passes untouched", function()
    assert.equal('{"b":{"c":2},"a":3}', through("/call", '{"a":1,"b":{"c":1,"\\u0063":0,"c":2},"a":3}'))
    assert.equal("2", through("/part", '{"a/b":0,"a\\/b":[0,{"~":1,"~":2}]}'))
  end)

  it("drops duplicates among 100,000 keys", function()
    local members = {}
    for index = 1, 50000 do
      members[index] = ('"k%d":0'):format(index)
    end
    local half = table.concat(members, ",")
    assert.is_true("{" .. half .. "}" == through("/call", "{" .. half:gsub(":0", ":1") .. "," .. half .. "}"))
  end)

  it("passes half a surrogate pair on, and skips a byte-order mark", function()
    up:on("/doc", { body = '\u{FEFF}["\\ud83d"]' })
    assert.equal('{"v":["\u{FFFD}"]}', gw:get("/lua").body)
    assert.equal('{"v":["\\ud83d"]}', gw:get("/call").body)
  end)

  it("refuses a fault in a part that no mapping reads", function()
    assert.equal("decode", through("/part", '{"a/b":[0,{"~":1}],"unread":[01]}').kind)
  end)

  it("passes 256 levels and refuses 257", function()
    local deepest = ("["):rep(256) .. ("]"):rep(256)
    assert.equal(deepest, through("/call", deepest))
    assert.equal(deepest, through("/lua", deepest))
    assert.equal("decode", through("/call", "[" .. deepest .. "]").kind)
    assert.equal(200, gw:post("/echo", deepest).status)
    assert.equal(400, gw:post("/echo", "[" .. deepest .. "]").status)
  end)

  it("answers 500, and never broken JSON, for a value that cannot be encoded", function()
    local reply = gw:get "/nan"
    assert.same({ 500, "internal" }, { reply.status, reply.json.kind })
  end)
end)
