-- Flattens a JSON Schema's $ref and allOf into the plain schemas that a value must all meet, and reads across them.
local document = require "moongate.import.document"
local json = require "moongate.json"

---@class mg.SchemaParts
---@field all table[]
---@field shaping table[] those that say something of the type, and not only of its use
---@field is_merged boolean it stands for several schemas, such as those that allOf gives one property
---@field name string? of the schema that this one only refers to
---@field problem string? why a part is missing
local Parts = {}
Parts.__index = Parts

local SHAPING = {}
for keyword in
  ([[type enum const properties required additionalProperties patternProperties unevaluatedProperties discriminator
  items prefixItems oneOf anyOf then else dependentSchemas minimum maximum exclusiveMinimum exclusiveMaximum minLength
  maxLength minItems maxItems minProperties maxProperties]]):gmatch "%S+"
do
  SHAPING[keyword] = true
end

local BOUNDS = {
  integer = { "minimum", "maximum" },
  number = { "minimum", "maximum" },
  string = { "minLength", "maxLength" },
  list = { "minItems", "maxItems" },
  map = { "minProperties", "maxProperties" },
}

---@param schema table
---@return boolean
local function is_shaping(schema)
  for keyword in pairs(schema) do
    if SHAPING[keyword] then
      return true
    end
  end
  return false
end

--- The keyword's value in the outermost part that has it.
---@param keyword string
---@return any
function Parts:first(keyword)
  for _, part in ipairs(self.all) do
    if part[keyword] ~= nil then
      return part[keyword]
    end
  end
end

--- The keyword's value in each part that has it.
---@param keyword string
---@return any[]
function Parts:each(keyword)
  local values = {}
  for _, part in ipairs(self.shaping) do
    values[#values + 1] = part[keyword]
  end
  return values
end

--- The only values allowed, apart from null.
---@return any[]?
function Parts:choices()
  local constant = self:first "const"
  local listed = constant ~= nil and { constant } or document.list(self:first "enum")
  local choices = {}
  for _, choice in ipairs(listed or {}) do
    if choice ~= json.null then
      table.insert(choices, choice)
    end
  end
  return listed and choices
end

--- The names of the types that every part allows, apart from null; nil if no part names one.
---@return string[]?
function Parts:types()
  local allowed
  for _, given in ipairs(self:each "type") do
    local own, both = {}, {}
    for _, name in ipairs(document.list(given) or { given }) do
      own[name] = name ~= "null" and type(name) == "string" or nil
    end
    own.integer = own.integer or own.number
    for name in pairs(own) do
      both[name] = (not allowed or allowed[name]) or nil
    end
    allowed = both
  end
  local names = allowed and {}
  for name in document.members(allowed) do
    names[#names + 1] = not (name == "integer" and allowed.number) and name or nil
  end
  return names
end

---@return boolean
function Parts:is_nullable()
  for _, keyword in ipairs { "type", "enum", "const" } do
    local given = self:first(keyword)
    for _, value in ipairs(document.list(given) or { given }) do
      if value == json.null or (keyword == "type" and value == "null") then
        return true
      end
    end
  end
  return self:first "nullable" == true
end

--- Inclusive bounds. A number's exclusive bound is left for the server to enforce at its very edge.
---@param kind string
---@return number? min
---@return number? max
function Parts:bounds(kind)
  local found = {}
  for side, keyword in ipairs(BOUNDS[kind] or {}) do
    local inward, is_length = side == 1 and 1 or -1, kind ~= "integer" and kind ~= "number"
    local bound = document.number(self:first(keyword))
    local exclusive = not is_length and self:first(side == 1 and "exclusiveMinimum" or "exclusiveMaximum")
    bound = document.number(exclusive) or bound
    if bound and exclusive and kind == "integer" and bound % 1 == 0 then
      bound = bound + inward
    end
    found[side] = not (bound and is_length and (bound < 0 or bound % 1 ~= 0)) and bound or nil
  end
  if found[1] and found[2] and found[1] > found[2] then
    return nil, nil
  end
  return found[1], found[2]
end

--- For each property, all the schemas that it must meet.
---@return table<string, any[]>
function Parts:properties()
  local found = {}
  for _, properties in ipairs(self:each "properties") do
    for name, schema in pairs(document.object(properties) or {}) do
      found[name] = found[name] or {}
      table.insert(found[name], schema)
    end
  end
  return found
end

---@return table<string, boolean>
function Parts:required()
  local found = {}
  for _, required in ipairs(self:each "required") do
    for _, name in document.items(required) do
      found[tostring(name)] = true
    end
  end
  return found
end

--- The keyword by which an object says that it has properties beyond those that it lists.
---@return string?
function Parts:opening()
  for _, keyword in ipairs { "additionalProperties", "patternProperties", "unevaluatedProperties", "discriminator" } do
    if self:first(keyword) then
      return keyword
    end
  end
end

---@param root table what `$ref` points into
---@param schemas any[]
---@return mg.SchemaParts
return function(root, schemas)
  local parts = setmetatable({ all = {}, shaping = {}, is_merged = #schemas > 1 }, Parts)
  local seen = {}
  local function add(schema)
    if document.object(schema) and not seen[schema] then
      parts.all[#parts.all + 1], seen[schema] = schema, true
    end
  end
  for _, schema in ipairs(schemas) do
    add(schema)
  end
  -- The list grows while it is walked.
  for index, schema in ipairs(parts.all) do
    parts.shaping[#parts.shaping + 1] = is_shaping(schema) and schema or nil
    local reference = schema["$ref"] or schema["$dynamicRef"]
    if type(reference) == "string" then
      local target, detail = document.target(root, reference)
      if target == nil then
        parts.problem = detail
      elseif index == #parts.all and #parts.shaping == 0 then
        parts.name = detail
      end
      add(target)
    end
    for _, member in document.items(schema.allOf) do
      add(member)
    end
  end
  return parts
end
