local calls = require "spec.support.calls"
local cjson = require "cjson"
local d = require "spec.support.declarations"
local mg = require "moongate"

local null, array, integer = mg.json.null, mg.json.array, mg.json.integer

--- An operation that checks one input field `x`, and returns what it was given.
local function taking(type)
  return mg.operation(calls.name(), {
    input = { x = type },
    output = { x = "any?" },
    run = function(input)
      return input
    end,
  })
end

local function passes(type, value)
  return d.sorted(assert(taking(type) { x = value }))
end

local function refusal(type, value)
  return calls.fails("input", taking(type) { x = value })
end

local function giving(output, value)
  local function run()
    return value
  end
  return mg.operation(calls.name(), { output = output, run = run }) {}
end

describe("an input", function()
  it("takes each scalar type, and coerces none into another", function()
    local samples = { string = "7", integer = 7, number = 7.5, boolean = false }
    for type in pairs(samples) do
      for kind, value in pairs(samples) do
        if kind == type or (type == "number" and kind == "integer") then
          assert.equal(d.sorted { x = value }, passes(type, value))
        else
          assert.equal("x", refusal(type, value).field)
        end
        assert.equal(d.sorted { x = value }, passes("any", value))
      end
    end
  end)

  it("says what was wanted and what was given, but not the value", function()
    assert.equal('input "x" must be an integer, not a string', refusal("integer", "hidden").message)
  end)

  it("is required unless its type ends in ?", function()
    for _, type in ipairs { "string", "integer", "number", "boolean", "any" } do
      d.mentions(refusal(type, nil).message, '"x" is required')
      assert.equal("{}", passes(type .. "?", nil))
    end
  end)

  it("counts null as absent for a declared field, and keeps it inside any", function()
    d.mentions(refusal("any", null).message, "is required")
    assert.equal("{}", passes("string?", null))
    assert.equal('{"x":{"a":null,"b":[1,null,3]}}', passes("any", { a = null, b = { 1, null, 3 } }))
  end)

  it("refuses an unknown field at any depth, and lists the known ones", function()
    local err = calls.fails("input", taking "string?" { y = 1 })
    assert.same({ "y", 'input "y" is unknown; the fields are x' }, { err.field, err.message })
    assert.equal("x[1].nmae", refusal({ { name = "string?" } }, { {}, { nmae = "a" } }).field)
    assert.equal("x.a", refusal({}, { a = 1 }).field)
  end)

  it("cuts a very long unknown name short", function()
    assert.is_true(#calls.fails("input", taking "string?" { [("é"):rep(5000)] = 1 }).message < 300)
  end)

  it("must be an object", function()
    d.mentions(calls.fails("input", taking "string?" { 1, 2 }).message, "the input must be an object, not a list")
  end)

  it("checks every item of a list, and takes null only where the item may be absent", function()
    assert.equal('{"x":[["a"],[]]}', passes({ { "string" } }, { { "a" }, {} }))
    assert.equal("x[1]", refusal({ "integer" }, { 1, "2" }).field)
    assert.equal("x[1]", refusal({ "integer" }, { 1, null, 3 }).field)
    assert.equal('{"x":[1,null,3]}', passes({ "integer?" }, { 1, null, 3 }))
    assert.equal('{"x":[1,null,3]}', passes({ "any" }, { 1, null, 3 }))
  end)

  it("reads an unmarked empty table as its type says, and never a marked list as an object", function()
    assert.equal('{"x":[]}', passes({ "string" }, {}))
    assert.equal('{"x":{}}', passes({}, {}))
    assert.equal('{"x":{}}', passes("any", {}))
    assert.equal('{"x":[]}', passes("any", array {}))
    d.mentions(refusal(mg.map "any", array {}).message, "must be an object, not a list")
  end)

  it("checks every value of a map", function()
    assert.equal('{"x":{"":1,"a b":2}}', passes(mg.map "integer", { [""] = 1, ["a b"] = 2 }))
    assert.equal("x.b", refusal(mg.map "integer", { a = 1, b = "2" }).field)
  end)

  it("may be what cjson decoded", function()
    local value = cjson.decode '{"tags":[],"n":7.0,"note":null}'
    assert.equal('{"x":{"n":7,"tags":[]}}', passes({ tags = { "string" }, n = "integer", note = "string?" }, value))
  end)

  it("keeps every digit of a long integer", function()
    assert.equal('{"x":123456789012345678901234567890}', passes("integer", integer "123456789012345678901234567890"))
  end)
end)

describe("mg.field", function()
  it("makes any type optional", function()
    assert.equal("{}", passes(mg.field({ "string" }, { optional = true }), nil))
  end)

  it("fills in a default for what is absent or null, at any depth", function()
    assert.equal('{"x":false}', passes(mg.field("boolean", { default = false }), null))
    assert.equal('{"x":true}', passes(mg.field("boolean", { default = false }), true))
    assert.equal('{"x":[]}', passes(mg.field({ "string" }, { default = {} }), nil))
    local paging = mg.field({ size = mg.field("integer", { default = 20 }) }, { default = {} })
    assert.equal('{"x":{"size":20}}', passes(paging, nil))
  end)

  it("allows only the values of an enum, and lists them", function()
    local colour = mg.field("string", { enum = { "red", "blue" } })
    assert.equal('{"x":"blue"}', passes(colour, "blue"))
    d.mentions(refusal(colour, "Blue").message, 'must be one of "red", "blue"')
    local mixed = mg.field("any", { enum = { 1.5, true, "7" } })
    assert.equal('{"x":1.5}', passes(mixed, 1.5))
    assert.equal('{"x":true}', passes(mixed, true))
    for _, other in ipairs { 7, false, "1.5", { 1.5 } } do
      assert.equal("x", refusal(mixed, other).field)
    end
  end)

  it("bounds a number, both ends included", function()
    local share = mg.field("number", { min = -0.5, max = 1 })
    assert.equal('{"x":-0.5}', passes(share, -0.5))
    assert.equal('{"x":1}', passes(share, 1))
    d.mentions(refusal(share, -0.51).message, "must be at least -0.5")
    d.mentions(refusal(share, 1.01).message, "must be at most 1")
  end)

  it("tells long integers from their neighbours in bounds and enums", function()
    local edge, next_one = integer "9007199254740992", integer "9007199254740993"
    assert.equal('{"x":9007199254740992}', passes(mg.field("integer", { max = edge }), edge))
    assert.equal("x", refusal(mg.field("integer", { max = edge }), next_one).field)
    assert.equal("x", refusal(mg.field("integer", { enum = { edge } }), next_one).field)
    local floor = mg.field("integer", { min = integer "-9007199254740992" })
    assert.equal("x", refusal(floor, integer "-9007199254740993").field)
  end)

  it("bounds the length of a string in characters, and of a list or a map", function()
    local short = mg.field("string", { min = 1, max = 2 })
    assert.equal('{"x":"é😀"}', passes(short, "é😀"))
    d.mentions(refusal(short, "").message, "at least 1 character")
    d.mentions(refusal(short, "abc").message, "at most 2 characters")
    d.mentions(refusal(mg.field({ "any" }, { min = 1 }), {}).message, "at least 1 item")
    d.mentions(refusal(mg.field(mg.map "any", { max = 1 }), { a = 1, b = 2 }).message, "at most 1 key")
  end)
end)

describe("an output", function()
  it("keeps its declared fields alone, at every depth", function()
    local output = { users = { { name = "string" } }, by = mg.map { n = "integer" }, none = {} }
    local value = { users = { { name = "a", pin = 1 } }, by = { k = { n = 1, pin = 1 } }, none = { pin = 1 }, pin = 1 }
    assert.equal('{"by":{"k":{"n":1}},"none":{},"users":[{"name":"a"}]}', d.sorted(assert(giving(output, value))))
  end)

  it("drops a null field, and fills in defaults", function()
    local output = { note = "string?", plan = mg.field("string", { default = "free" }) }
    assert.same({ plan = "free" }, giving(output, { note = null }))
  end)

  it("is a mapping error where it breaks its type, without showing a value or a map's key", function()
    local err = calls.fails("mapping", giving({ by = mg.map { "integer" } }, { by = { hidden = { 1, "hidden" } } }))
    assert.matches(': output "by.*[1]" must be an integer, not a string', err.message, 1, true)
    err = calls.fails("mapping", giving({ name = "string" }, {}))
    d.mentions(err.message, '"name" must be a string, but is missing')
    d.mentions(calls.fails("mapping", giving({ n = mg.field("integer", { max = 1 }) }, { n = 2 })).message, "at most 1")
  end)

  it("may be a wide record", function()
    local output, value = {}, {}
    for index = 1, 3000 do
      output["field_" .. index], value["field_" .. index] = "integer", index
    end
    assert.same(value, giving(output, value))
  end)
end)

describe("a mistake in a type", function()
  local endless = {}
  endless.next = endless

  for title, case in pairs {
    ["a misspelt name"] = { "strng", 'input.x: "strng" is no type; did you mean "string"?' },
    ["something that is no type"] = { 5, "input.x: must be a type such as" },
    ["a list of two types"] = { { "string", "integer" }, "input.x: a list has one type" },
    ["a list with a named field"] = { { "string", a = "string" }, "input.x: a list has one type" },
    ["a map of nothing"] = { mg.map(), "input.x: must be a type" },
    ["a type that contains itself"] = { endless, "contains itself" },
    ["an unknown detail"] = { mg.field("string", { defualt = "" }), 'x.defualt: unknown key; did you mean "default"?' },
    ["a default of another type"] = { mg.field("integer", { default = "1" }), "x.default: must be an integer" },
    ["a default out of bounds"] = { mg.field("integer", { default = 0, min = 1 }), "x.default: must be at least 1" },
    ["a choice of another type"] = { mg.field("string", { enum = { "a", 1 } }), "x.enum[2]: must be a string" },
    ["an empty enum"] = { mg.field("string", { enum = {} }), "x.enum: allows nothing" },
    ["an enum of lists"] = { mg.field({ "string" }, { enum = { "a" } }), "x.enum: cannot restrict a list" },
    ["a bound on a boolean"] = { mg.field("boolean", { max = 1 }), "x.max: bounds a number" },
    ["a negative length"] = { mg.field("string", { min = -1 }), "x.min: must be a whole number" },
    ["crossed bounds"] = { mg.field("number", { min = 2, max = 1 }), "x.min: is greater than max" },
  } do
    it("is raised at load: " .. title, function()
      d.mentions(select(2, pcall(taking, case[1])), "spec/types_spec.lua:", case[2])
    end)
  end

  it("is raised for an input or an output that is no record", function()
    d.mentions(select(2, pcall(giving, { "string" })), "output: must be a record")
  end)
end)
