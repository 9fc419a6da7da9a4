-- Usage: luajit library.lua SECONDS TASK ARGUMENT...
-- Repeats a task in plain luajit. Prints its CPU time in microseconds, a newline, and its result as JSON.
local cjson = require "cjson"
local documents = require "scripts.benchmark.documents"
local mg = require "moongate"

local codecs = { cjson = cjson, moongate = mg.json }

-- Each prepares its work and returns it, and may add a function that turns the work's result into JSON.
local tasks = {}

function tasks.job(name)
  package.path = "scripts/benchmark/moongate/?.lua;" .. package.path
  local job, input = require("jobs")[name], assert(mg.json.decode(io.read "*a"))
  return function()
    return job(input)
  end
end

function tasks.decode(codec, document)
  local decode, text = codecs[codec].decode, documents.text(document)
  return function()
    return decode(text)
  end
end

function tasks.encode(codec, document)
  local encode, value = codecs[codec].encode, codecs[codec].decode(documents.text(document))
  return function()
    return encode(value)
  end, function(text)
    -- cjson writes only 14 digits, so both texts are compared at that precision.
    return cjson.encode(cjson.decode(text))
  end
end

function tasks.invalidate(entries)
  mg.cache("results", { maxBytes = 2 ^ 31 })
  local lookup = mg.operation("lookup", {
    input = { tenant = "integer", id = "integer" },
    output = { id = "integer" },
    cache = { name = "results", ttl = "1h", partition = { "tenant" } },
    run = function(input)
      return { id = input.id }
    end,
  })
  local function fill(tenant)
    for id = 1, 10 do
      assert(lookup { tenant = tenant, id = id })
    end
  end
  for tenant = 1, entries / 10 do
    fill(tenant)
  end
  assert(lookup:entries() == tonumber(entries))
  return function()
    fill(0)
    return { dropped = assert(lookup:invalidate(0)) }
  end
end

local work, show = tasks[arg[2]](select(3, ...))
local result = assert(work())
local began, done, batch = os.clock(), 0, 1
repeat
  for _ = 1, batch do
    assert(work())
  end
  done, batch = done + batch, math.ceil(done / 8) + 1
until os.clock() - began >= tonumber(arg[1])
local cost = (os.clock() - began) / done * 1e6
print(cost .. "\n" .. (show or mg.json.encode)(result))
