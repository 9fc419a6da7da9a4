local cjson = require "cjson"
local encode_sorted = require("moongate.core").json.encode_sorted
local json = require("moongate").json

local function round_trip(text)
  return assert(json.encode(assert(json.decode(text))))
end

local function nested(depth)
  return ("["):rep(depth) .. ("]"):rep(depth)
end

describe("mg.json.decode", function()
  it("reads every kind of value, also at the top", function()
    local value = json.decode ' {\r\n\t"a" : [ 1 , -2.5e1 , "x" , true , false , null ] , "" : { } }\n'
    assert.same({ a = { 1, -25, "x", true, false, json.null }, [""] = {} }, value)
    for text, expected in pairs { ["7"] = 7, [' "x" '] = "x", ["false"] = false, ["null\n"] = json.null } do
      assert.equal(expected, (json.decode(text)))
    end
  end)

  it("keeps [] and {} apart, also in a list that has been emptied", function()
    for _, text in ipairs { "[]", "{}", '{"required":[]}', '[{"properties":{}},[[]]]' } do
      assert.equal(text, round_trip(text))
    end
    local list = json.decode "[1]"
    table.remove(list)
    assert.equal("[]", json.encode(list))
  end)

  it("keeps null as an item, and shares it with cjson", function()
    assert.equal(3, #json.decode "[1,null,3]")
    assert.equal(cjson.null, json.null)
    assert.equal('{"a":[1,null]}', json.encode(cjson.decode '{"a":[1,null]}'))
  end)

  it("undoes every escape", function()
    assert.equal("（x） 😀 a/b", json.decode [["\uff08x\uff09 \ud83d\ude00 a\/b"]])
    assert.equal('"\\\b\f\n\r\t\0é', json.decode [["\"\\\b\f\n\r\t\u0000\u00E9"]])
    assert.same({ ["a\\"] = "\\" }, json.decode [[{"a\\":"\\"}]])
  end)

  it("reads half a surrogate pair as U+FFFD", function()
    local list = json.decode [=[["\ud83d", "\ude00x", "\ud83d\u0041", "\ud83d\ud83d\ude00", "\ud83d\n"]]=]
    assert.same({ "\u{FFFD}", "\u{FFFD}x", "\u{FFFD}A", "\u{FFFD}😀", "\u{FFFD}\n" }, list)
  end)

  it("skips one byte-order mark, and no more", function()
    assert.same({ 1 }, json.decode "\u{FEFF}[1]")
    assert.is_nil(json.decode "\u{FEFF}\u{FEFF}[1]")
  end)

  it("lets the last of duplicate keys win", function()
    assert.same({ a = 3, b = 2 }, json.decode [[{"a":1,"b":2,"\u0061":3}]])
  end)

  it("takes 256 levels, also inside a coroutine, and refuses 257", function()
    assert.equal(nested(256), coroutine.wrap(round_trip)(nested(256)))
    local deep_object = ('{"a":'):rep(256) .. "12345678901234567890" .. ("}"):rep(256)
    assert.equal(deep_object, coroutine.wrap(round_trip)(deep_object))
    for _, text in ipairs { nested(257), nested(100000) } do
      local _, err = json.decode(text)
      assert.matches("256 levels", err.message)
    end
  end)

  local malformed_values = {
    "01", "-", "-01", "+1", ".5", "1.", "1.e2", "1e", "1e+", "1e2.5", "0x10", "1_000", "1 2", "--1", "1-", "1\0", "1\f",
    "NaN", "Infinity", "-Infinity", "tru", "truex", "True", "nul", "null0", "fals", "undefined", "'a'", "\\", "\v1",
    '"a', '"a\\"', '"\\x41"', '"\\a"', '"\\u12"', '"\\u12G4"', '"\\U0041"', '"\\n\\ "', '"a\nb"', '"a\tb"', '"\0"',
    '"a"b', '"a""b"', '1"a"', '"\255"', '"\192\128"', '"\237\160\128"', '"\244\144\128\128"', '"\226\130"',
    "[", "]", "[1", "[1,", "[1,]", "[,1]", "[,]", "[1,,2]", "[1:2]", "[1}", "[}", "[[]", "[]]", "[][]",
    "[[] []]", "[[]:1]",
    "{", "}", "{]", "{,}", '{"a"}', '{"a":}', '{"a" 1}', '{"a",1}', '{"a"::1}', '{"a":1,}', '{"a":1 "b":2}', '{"a":1]',
    "{a:1}", "{1:2}", "{null:1}", "{[]:1}", '{"a":{},}', '{"a":[]]', "/**/1", "1//", ",", ":", "\194\160 1",
  }

  it("refuses whatever breaks RFC 8259, at the top or anywhere inside", function()
    for _, bad in ipairs(malformed_values) do
      for _, frame in ipairs { "%s", '{"ok":"\\n","x":%s}', '[0,[0,%s,0],"' .. ("padding "):rep(20) .. '"]' } do
        local before, after = frame:match "^(.*)%%s(.*)$"
        local value, err = json.decode(before .. bad .. after)
        assert.is_nil(value, before .. bad .. after)
        assert.equal("decode", err.kind)
      end
    end
  end)

  it("refuses every truncation of a document", function()
    local text = [[{"a":[1.5e3,true,null,{"b":"\u00e9"}],"c":[{}],"d":false}]]
    for length = 0, #text - 1 do
      assert.is_nil(json.decode(text:sub(1, length)), text:sub(1, length))
    end
  end)

  it("returns an error that quotes nothing of the text, also for what is no string", function()
    local _, err = json.decode '{"password":hunter2}'
    assert.equal("invalid JSON: a value is missing or malformed", tostring(err))
    _, err = json.decode(nil)
    assert.equal("decode", err.kind)
  end)

  it("reads a small document after one of several megabytes", function()
    assert.equal(500001, #json.decode("[" .. ('"abc",'):rep(500000) .. "1]"))
    assert.same({ 1 }, json.decode "[1]")
  end)
end)

describe("a long integer", function()
  it("is a number below 10^14 and a box from there up", function()
    local list = json.decode "[99999999999999,-99999999999999,100000000000000,-100000000000000]"
    assert.same({ "number", "number", "userdata", "userdata" }, {
      type(list[1]),
      type(list[2]),
      type(list[3]),
      type(list[4]),
    })
  end)

  it("keeps every digit at any size", function()
    for _, digits in ipairs { "9007199254740993", "1767312000123456", "-18446744073709551617", ("9"):rep(1000) } do
      assert.equal("[" .. digits .. "]", round_trip("[" .. digits .. "]"))
    end
    assert.equal("9007199254740993", round_trip "9007199254740993.000")
  end)

  it("works with tostring, .., == and as a key, across collections", function()
    local seen = { [json.decode "9007199254740993"] = "yes" }
    collectgarbage()
    local id = json.integer "9007199254740993"
    assert.equal("yes", seen[id])
    assert.is_true(id == json.decode "9007199254740993")
    assert.is_false(id == json.decode "9007199254740992")
    assert.equal("9007199254740993", tostring(id))
    assert.equal("/9007199254740993/90071992547409939007199254740993", "/" .. id .. "/" .. id .. id)
    assert.equal('{"9007199254740993":"yes"}', json.encode(seen))
  end)

  it("raises on arithmetic, and has :number()", function()
    local id = json.integer "100000000000001"
    for _, expression in ipairs { "x + 1", "1 - x", "x * x", "x / 2", "x % 2", "x ^ 2", "-x" } do
      assert.error_matches(function()
        return assert(loadstring("local x = ... return " .. expression))(id)
      end, ":number()", 1, true)
    end
    assert.equal(100000000000001, id:number())
  end)

  it("is made by mg.json.integer, which gives what decoding would", function()
    assert.equal(7, json.integer "7")
    assert.equal(json.decode "1000000000000000", json.integer(1e15))
    assert.equal(json.decode "-1250000000000000", json.integer "-1.25e15")
    assert.equal(json.integer "1000000000000000", json.integer(json.integer "1000000000000000"))
    for _, bad in ipairs { "", "abc", "1.5", "007", '"7"', "1e999999999", "1e-999999999", 0.5, 0 / 0 } do
      local value, err = json.integer(bad)
      assert.is_nil(value)
      assert.equal("input", err.kind)
    end
  end)
end)

describe("a number with a fraction or an exponent", function()
  it("is a Lua number at any size that a double has", function()
    assert.same({ 1e22, 1.23e67, 7, 0, 5e-324 }, json.decode "[1E22,123e65,7.0,1e-999999999999999999999,5e-324]")
  end)

  it("keeps its text in a box if it is too large for a double", function()
    assert.equal("[1e400,-1.5E+999999999]", round_trip "[1e400,-1.5E+999999999]")
    assert.equal(-math.huge, json.decode("-1e400"):number())
  end)

  it("prints in the shortest form that reads back the same", function()
    assert.equal(
      "[0.1,0.30000000000000004,7,-0,1000000000000001,0.000001,1e-7,1.5e-10,1e+21,5e-324,1.7976931348623157e+308]",
      json.encode { 0.1, 0.1 + 0.2, 7.0, -0.0, 1e15 + 1, 1e-6, 1e-7, 1.5e-10, 1e21, 5e-324, 1.7976931348623157e308 }
    )
  end)
end)

describe("mg.json.encode", function()
  it("writes an unmarked empty table as {} and a marked one as []", function()
    assert.equal("[{},[],[],[1]]", json.encode { {}, json.array {}, json.array(), json.array { 1 } })
  end)

  it("writes a list in order, however it was filled", function()
    local list = {}
    for index = 40, 1, -1 do
      list[index] = { [2] = index, [1] = 0 }
    end
    assert.equal(cjson.encode(list), json.encode(list))
  end)

  it("escapes what it must, wherever it stands, and nothing else", function()
    assert.equal([["\"\\\n\u0000\u001f/é😀]] .. '\127"', json.encode '"\\\n\0\31/é😀\127')
    for length = 0, 20 do
      for position = 0, length do
        local before, after = ("a"):rep(position), ("b"):rep(length - position)
        assert.equal(('"%s\\"%s"'):format(before, after), json.encode(before .. '"' .. after))
        assert.is_nil(json.encode(before .. "\200" .. after))
      end
    end
  end)

  it("reads a table raw, whatever its metatable", function()
    local trap = { __index = error, __len = error, __pairs = error }
    local list = setmetatable({ setmetatable({ a = 1 }, trap), setmetatable({}, trap) }, trap)
    assert.equal('[{"a":1},{}]', json.encode(list))
    assert.error_matches(function()
      json.array(setmetatable({}, trap))
    end, "metatable")
  end)

  it("has a sorted form, which gives equal values equal text", function()
    local value = json.decode '{"ab":7.0,"a":{"é":{},"b":[]},"":0}'
    assert.equal('{"":0,"a":{"b":[],"é":{}},"ab":7}', encode_sorted(value))
  end)

  it("writes a table that appears twice", function()
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode { shared, shared })
  end)

  local cycle = {}
  cycle.next = { cycle }
  for _, case in ipairs {
    { "NaN", 0 / 0 },
    { "infinite", -math.huge },
    { "not UTF-8", "\237\160\128" },
    { "key that is not UTF-8", { ["\255"] = 1 } },
    { "key that is not a string", { [true] = 1 } },
    { "same digits", { ["100000000000000"] = 1, [json.integer "100000000000000"] = 2 } },
    { "function", print },
    { "userdata", io.stdout },
    { "gap", { 1, nil, 3 } },
    { "gap", { [2 ^ 40] = 1 } },
    { "no position in a list", { [0] = 1 } },
    { "no position in a list", { 1, [1.5] = 1 } },
    { "both list items and named keys", { 1, a = 2 } },
    { "marked as a list", json.array { a = 2 } },
  } do
    it("refuses a value and names its place: " .. case[1], function()
      local text, err = json.encode { items = { 0, { bad = case[2] } } }
      assert.is_nil(text)
      assert.same({ "input", "items[1].bad" }, { err.kind, err.field })
      assert.matches(case[1], err.message, 1, true)
    end)
  end

  it("refuses a cycle, and more than 256 levels", function()
    for _, value in ipairs { cycle, { json.decode(nested(256)) } } do
      local text, err = json.encode(value)
      assert.is_nil(text)
      assert.matches("cycle, or is nested more than 256", err.message)
    end
  end)
end)

describe("random documents", function()
  local random = math.random
  local PIECES = { "a", "key", " ", '"', "\\", "/", "\n", "\0", "\31", "\127", "é", "漢", "😀", "]", ",", "\\u0041" }

  local function random_text()
    local pieces = {}
    for index = 1, random(0, 12) do
      pieces[index] = PIECES[random(#PIECES)]
    end
    return table.concat(pieces)
  end

  local function random_value(depth)
    local kind = random(depth > 0 and 8 or 5)
    if kind == 1 then
      return ({ true, false, json.null })[random(3)]
    elseif kind == 2 then
      return random(-1e9, 1e9) / 10 ^ random(0, 6)
    elseif kind == 3 then
      return (random() - 0.5) * 10 ^ (random(2) == 1 and random(-320, 13) or random(30, 308))
    elseif kind <= 5 then
      return random_text()
    end
    local container = {}
    for index = 1, random(0, 5) do
      container[kind == 6 and index or random_text()] = random_value(depth - 1)
    end
    return container
  end

  it("read back the same, here and in cjson", function()
    math.randomseed(8259)
    for _ = 1, 1500 do
      local value = { random_value(4) }
      local text = assert(json.encode(value))
      assert.same(value, cjson.decode(text))
      assert.same(value, json.decode(text))
      assert.same(value, cjson.decode(encode_sorted(value)))
    end
  end)

  it("are read after random damage only as cjson reads them too", function()
    math.randomseed(6901)
    local damage, accepted = '[]{}:,"\\ 0-.etn', 0
    for _ = 1, 6000 do
      local text = assert(json.encode { random_value(2), random_value(0) })
      local at, letter = random(#text), random(#damage)
      text = text:sub(1, at - 1) .. damage:sub(letter, letter - random(0, 1)) .. text:sub(at + random(0, 1))
      local value = json.decode(text)
      if value ~= nil then
        accepted = accepted + 1
        assert.same(cjson.decode(text), cjson.decode(json.encode(value)), text)
      end
    end
    assert.is_true(accepted > 500 and accepted < 5500)
  end)
end)
