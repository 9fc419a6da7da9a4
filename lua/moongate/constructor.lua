-- Compiles a decoded JSON value into a function that builds a fresh copy of it. LuaJIT copies a table literal in one
-- step, which is several times cheaper than decoding the JSON again.
local core = require "moongate.core"

local LIST = getmetatable(core.json.array {})

---@param value any
---@param kept any[] receives what has no literal: null, and the boxes of long integers
---@return string
local function literal(value, kept)
  local kind = type(value)
  if kind == "string" then
    return ("%q"):format(value)
  elseif kind == "number" then
    return ("%.17g"):format(value)
  elseif kind == "boolean" then
    return tostring(value)
  elseif kind ~= "table" then
    kept[#kept + 1] = value
    return "kept[" .. #kept .. "]"
  end
  local parts = {}
  if getmetatable(value) == LIST then
    for index, item in ipairs(value) do
      parts[index] = literal(item, kept)
    end
    return "mark({" .. table.concat(parts, ",") .. "},LIST)"
  end
  for key, member in pairs(value) do
    parts[#parts + 1] = ("[%q]=%s"):format(key, literal(member, kept))
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

--- Nil for a value that is nested more deeply than Lua's syntax allows.
---@param value any
---@return (fun(): any)?
return function(value)
  local kept = {}
  local source = "local mark, LIST, kept = ... return function() return " .. literal(value, kept) .. " end"
  local chunk = load(source, "=moongate/constructor", "t", {})
  if not chunk then
    return nil
  end
  -- These come and go with the cache's entries, and traces of them would crowd out those that last.
  jit.off(chunk, true)
  return chunk(setmetatable, LIST, kept)
end
