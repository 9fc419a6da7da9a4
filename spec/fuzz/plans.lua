-- Checks and compiles declarations for plans.c.
local declaration = require "moongate.declaration"
local mg = require "moongate"
local types = require "moongate.types"

-- A declaration may name files, and none that a fuzzer thinks of is opened.
io.open = function(path) -- luacheck: ignore 122
  return nil, path .. ": No such file or directory"
end

--- JSON cannot say mg.map(T) or mg.field(T, details), so {"$map": T} and {"$field": T, ...details} stand for them.
local function expand(notation)
  if type(notation) ~= "table" then
    return notation
  end
  local inner = notation["$field"]
  if inner then
    notation["$field"] = nil
    return types.field(expand(inner), notation)
  elseif notation["$map"] then
    return types.map(expand(notation["$map"]))
  end
  for key, value in pairs(notation) do
    notation[key] = expand(value)
  end
  return notation
end

--- A refusal must be one that was written for the operator, and no accident in the checks.
local function check_refusal(message)
  assert(message:find "^declaration", message)
end

--- Gives the handles of the plan, its input and its output, or nothing.
return function(text)
  local given, err = mg.declaration(text)
  if not given then
    check_refusal(err.message)
    given = mg.json.decode(text)
  end
  if type(given) ~= "table" then
    return
  end
  given.input, given.output = expand(given.input), expand(given.output)
  local ok, checked = pcall(declaration.check, given, nil, "declaration:")
  if not ok then
    return check_refusal(checked)
  end
  return declaration.compile(checked), types.compile(checked.input), types.compile(checked.output)
end
