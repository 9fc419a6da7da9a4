-- A call that is repeated takes a shorter way after some hits. These repeat each call until it has.
local t = require "spec.support"
local testing = require "moongate.testing"

local CONFIG = [[
local mg = require "moongate"
mg.server { trustedProxies = { "127.0.0.1" } }
mg.resources { dir = "secrets" }
mg.cache("results")
local function declare(name)
  return mg.remote(name, {
    input = { id = "any", flag = "boolean?" },
    client = { transport = "http", http = { method = "POST", url = "https://api.invalid/" .. name } },
    credential = { resource = "key", header = "X-Key" },
    request = { { input = "id", body = "/id" }, { input = "flag", body = "/flag" } },
    response = { mappings = { { path = "", output = "value" } } },
    cache = { name = "results", ttl = "1m" },
  })
end
local remotes = { first = declare "first", second = declare "second" }

local function spoil(value)
  for key, member in pairs(value) do
    if type(member) == "table" then spoil(member) end
    value[key] = "spoiled"
  end
end

local function warm(remote, input)
  for _ = 1, 100 do spoil(assert(remote(input))) end
end

mg.route("POST /{name}", function(req)
  warm(remotes[req.params.name], req:json())
  return remotes[req.params.name](req:json())
end)
local texts = mg.operation("texts", {
  input = { a = mg.field({ "string" }, { optional = true }), b = "string?", c = "any?" },
  cache = { name = "results", ttl = "1m" },
  run = function(given) return given end,
})
mg.route("GET /headers", { call = texts, bind = { a = "header.A", b = "header.B", c = { value = 1 } } })
mg.route("GET /swapped", { call = texts, bind = { a = "header.B", b = "header.A", c = { value = 2 } } })
mg.route("GET /path/{b}/{c}", { call = texts })
mg.route("GET /ip", { call = texts, bind = { b = "ip" } })
mg.route("GET /query", { call = texts })
mg.route("PUT /body", { call = texts })
mg.route("GET /identity", { call = texts, auth = function() end, bind = { c = "auth.tenant" } })
mg.route("GET /secret", { call = remotes.first, bind = { id = { value = 1 } } })
mg.route("POST /invalidate", function() return remotes.first:invalidate() end)
mg.route("POST /refusals", function()
  warm(remotes.first, { id = 1 })
  warm(remotes.first, { id = 1, flag = true })
  local kinds = {}
  for index, input in ipairs { { id = 1, other = 1 }, { id = 1, flag = 1 }, { id = 1, 2 }, { flag = true } } do
    kinds[index] = select(2, remotes.first(input)).kind
  end
  return kinds
end)
mg.route("POST /many", function()
  for round = 1, 2 do
    for id = 1, 5000 do
      for _ = 1, 3 do assert(remotes.first({ id = "id " .. id }).value.id == "id " .. id) end
    end
    collectgarbage()
  end
end)
]]

describe("a call that is repeated", function()
  local json = require("moongate.core").json
  local folder, gateway
  before_each(function()
    folder = t.folder { ["gateway.lua"] = CONFIG, ["secrets/key"] = "one" }
    gateway = testing.load(folder.path .. "/gateway.lua")
    gateway:stub("https://api.invalid/", function(request)
      return { json = { id = request.json.id, url = request.url, call = #gateway:calls() } }
    end)
  end)

  local function call(name, body)
    return gateway:request("POST /" .. name, { body = body }).json.value
  end

  it("gives exactly the same value each time, whatever earlier callers did to theirs", function()
    for index, text in ipairs {
      '{"a":[],"b":{},"c":[1,null,[true,false],{"end":"]]"}],"":0.1,"n":-0.0}',
      '["\\u0000\\r\\n\\"\\\\ \\u00011 é",9007199254740993,1e400,5e-324,-1.7976931348623157e308]',
      ("["):rep(250) .. ("]"):rep(250),
      '"' .. ("long "):rep(1000) .. '"',
    } do
      gateway:stub("first", { body = text })
      local value = call("first", json.encode { id = index })
      assert.are.equal(json.encode_sorted(json.decode(text)), json.encode_sorted(value))
    end
  end)

  it("is not taken for one with another remote, value or type", function()
    for _, id in ipairs { 1, "1", true, false, 0, 1.5 } do
      for _, name in ipairs { "first", "second" } do
        local value = call(name, json.encode { id = id })
        assert.are.same({ id, "https://api.invalid/" .. name }, { value.id, value.url })
      end
    end
  end)

  it("is not taken for another when there are more than can be remembered", function()
    gateway:stub("first", function(request)
      return { json = request.json }
    end)
    assert.are.equal(204, gateway:request("POST /many").status)
  end)

  it("lets no bad input through", function()
    assert.are.same({ "input", "input", "input", "input" }, gateway:request("POST /refusals").json)
  end)

  it("sees a replaced secret within a second, though its key was made at the last moment", function()
    call("first", '{"id":1}')
    folder:write("secrets/key", "two")
    gateway:advance "499ms"
    assert.are.equal(2, call("first", '{"id":2}').call)
    gateway:advance "501ms"
    assert.are.equal(3, call("first", '{"id":2}').call)
  end)

  local function repeat_request(target, options)
    for _ = 1, 3 do
      gateway:request(target, options)
    end
    return gateway:request(target, options)
  end

  it("is not taken for one that differs in anything that a route binds", function()
    local long = ("x"):rep(3000)
    for _, case in ipairs {
      { "GET /headers", {}, '{"c":1}' },
      { "GET /headers", { headers = { A = "x" } }, '{"a":["x"],"c":1}' },
      { "GET /headers", { headers = { B = "x" } }, '{"b":"x","c":1}' },
      { "GET /headers", { headers = { B = "" } }, '{"b":"","c":1}' },
      { "GET /headers", { headers = { A = "x", B = "x" } }, '{"a":["x"],"b":"x","c":1}' },
      { "GET /swapped", { headers = { A = "x", B = "x" } }, '{"a":["x"],"b":"x","c":2}' },
      { "GET /headers", { headers = { B = long .. 1 } }, '{"b":"' .. long .. '1","c":1}' },
      { "GET /headers", { headers = { B = long .. 2 } }, '{"b":"' .. long .. '2","c":1}' },
      { "GET /path/xy/z", {}, '{"b":"xy","c":"z"}' },
      { "GET /path/x/yz", {}, '{"b":"x","c":"yz"}' },
      { "GET /path/x%00/yz", {}, '{"b":"x\\u0000","c":"yz"}' },
      { "GET /ip", { headers = { ["X-Forwarded-For"] = "192.0.2.1" } }, '{"b":"192.0.2.1"}' },
      { "GET /ip", { headers = { ["X-Forwarded-For"] = "192.0.2.2" } }, '{"b":"192.0.2.2"}' },
      { "GET /query", {}, "{}" },
      { "GET /query?a=1&a=2", {}, '{"a":["1","2"]}' },
      { "GET /query?a=1&b=2", {}, '{"a":["1"],"b":"2"}' },
      { "PUT /body", { body = '{"c":[[1],2]}' }, '{"c":[[1],2]}' },
      { "PUT /body", { body = '{"c":[[1,2]]}' }, '{"c":[[1,2]]}' },
      { "PUT /body", { body = '{"c":[]}' }, '{"c":[]}' },
      { "PUT /body", { body = '{"c":{}}' }, '{"c":{}}' },
      { "GET /identity", { auth = { tenant = 1 } }, '{"c":1}' },
      { "GET /identity", { auth = { tenant = "1" } }, '{"c":"1"}' },
      { "GET /identity", { auth = { tenant = true } }, '{"c":true}' },
      { "GET /identity", { auth = { tenant = false } }, '{"c":false}' },
      { "GET /identity", { auth = { tenant = { id = 1 } } }, '{"c":{"id":1}}' },
      { "GET /identity", { auth = { tenant = { id = 2 } } }, '{"c":{"id":2}}' },
    } do
      local reply = repeat_request(case[1], case[2])
      assert.are.equal(case[3], json.encode_sorted(json.decode(reply.body)))
      assert.are.equal("moongate; hit", reply.headers["cache-status"])
    end
    assert.are.equal(403, gateway:request("GET /identity", { auth = {} }).status)
    assert.are.equal(400, gateway:request("GET /query?b=1&b=2").status)
  end)

  for way, number_of_call in pairs {
    handler = function()
      return call("first", '{"id":1}').call
    end,
    route = function()
      return repeat_request("GET /secret").json.value.call
    end,
  } do
    it("by a " .. way .. " sees an invalidation, an expiry and a replaced secret", function()
      assert.are.equal(1, number_of_call())
      gateway:request "POST /invalidate"
      assert.are.equal(2, number_of_call())
      gateway:advance "59.95s"
      assert.are.equal(2, number_of_call())
      gateway:advance "60ms"
      assert.are.equal(3, number_of_call())
      folder:write("secrets/key", "two")
      gateway:advance "1s"
      assert.are.equal(4, number_of_call())
    end)
  end
end)
