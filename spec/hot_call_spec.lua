-- A call that a handler repeats takes a shorter way after some hits. These repeat each call until it has.
local t = require "spec.support"
local testing = require "moongate.testing"

local CONFIG = [[
local mg = require "moongate"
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
  for round = 1, 3 do
    for id = 1, 1500 do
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

  it("sees an invalidation, an expiry and a replaced secret", function()
    assert.are.equal(1, call("first", '{"id":1}').call)
    gateway:request "POST /invalidate"
    assert.are.equal(2, call("first", '{"id":1}').call)
    gateway:advance "59.95s"
    assert.are.equal(2, call("first", '{"id":1}').call)
    gateway:advance "60ms"
    assert.are.equal(3, call("first", '{"id":1}').call)
    folder:write("secrets/key", "two")
    gateway:advance "1s"
    assert.are.equal(4, call("first", '{"id":1}').call)
  end)
end)
