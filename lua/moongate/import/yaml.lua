-- Reads YAML, with the core schema of YAML 1.2, into the values that JSON decodes to.
local json = require "moongate.json"

local MAX_DEPTH = 256
local MAX_ALIASED_VALUES = 5000000

---@type table<string, any>
local WORDS = { [""] = json.null, ["~"] = json.null }
for word, value in pairs { null = json.null, ["true"] = true, ["false"] = false } do
  WORDS[word], WORDS[word:upper()], WORDS[(word:gsub("^.", string.upper))] = value, value, value
end

---@param text string
---@return any
local function resolve_plain(text)
  if WORDS[text] ~= nil then
    return WORDS[text]
  end
  local sign, digits = text:match "^([+-]?)0*(%d+)$"
  if digits then
    return (json.integer((sign == "-" and sign or "") .. digits))
  elseif text:find "^0o[0-7]+$" then
    return tonumber(text:sub(3), 8)
  elseif text:find "^[+-]?%.[iI][nN][fF]$" then
    return text:find "^%-" and -math.huge or math.huge
  end
  return (text:find "^0x%x+$" or text:find "^[%d.eE+-]+$") and tonumber(text) or text
end

---@param event table
---@return any
local function scalar(event)
  local is_typed = event.style == "PLAIN"
  if event.tag then
    local tag = event.tag:match "^tag:yaml%.org,2002:(%a+)$"
    is_typed = tag == "int" or tag == "float" or tag == "bool" or tag == "null"
  end
  if is_typed then
    return resolve_plain(event.value)
  end
  return event.value
end

---@param event table
---@param problem string
local function refuse(event, problem)
  error(("line %d: %s"):format(event.start_mark.line + 1, problem), 0)
end

--- An alias shares its anchor's value, so the counts say how much there would be if it were written out.
---@class mg.YamlReader
---@field next fun(): table
---@field anchors table<string, { value: any, count: integer }>
---@field count integer the values so far
---@field aliased integer those of them that came from aliases
local Reader = {}
Reader.__index = Reader

--- Adds the keys that `mapping` lacks, from one mapping or a list of them.
---@param mapping table
---@param merged any
---@param event table
local function merge(mapping, merged, event)
  for _, source in ipairs(type(merged) == "table" and getmetatable(merged) and merged or { merged }) do
    if type(source) ~= "table" or getmetatable(source) then
      refuse(event, "<< merges a mapping, or a list of mappings")
    end
    for key, value in pairs(source) do
      if mapping[key] == nil then
        mapping[key] = value
      end
    end
  end
end

---@param depth integer
---@return table
function Reader:mapping(depth)
  local mapping = {}
  for event in self.next do
    if event.type == "MAPPING_END" then
      break
    end
    local key = self:value(event, depth + 1)
    if type(key) == "table" then
      refuse(event, "a key must be text; put it in quotes")
    end
    local value = self:value(self.next(), depth + 1)
    if key == "<<" and event.style == "PLAIN" then
      merge(mapping, value, event)
    else
      mapping[event.value or tostring(key)] = value
    end
  end
  return mapping
end

---@param depth integer
---@return table
function Reader:sequence(depth)
  local items = json.array {}
  for event in self.next do
    if event.type == "SEQUENCE_END" then
      break
    end
    items[#items + 1] = self:value(event, depth + 1)
  end
  return items
end

---@param event table
---@return any
function Reader:alias(event)
  local anchored = self.anchors[event.anchor]
  if not anchored then
    refuse(event, ("*%s names no finished anchor; for a recursive schema, use $ref"):format(event.anchor))
  end
  self.count, self.aliased = self.count + anchored.count, self.aliased + anchored.count
  if self.aliased > MAX_ALIASED_VALUES then
    refuse(event, ("aliases expand to more than %d values; use $ref in their place"):format(MAX_ALIASED_VALUES))
  end
  return anchored.value
end

---@param event table the value's first
---@param depth integer
---@return any
function Reader:value(event, depth)
  if event.type == "ALIAS" then
    return self:alias(event)
  elseif depth > MAX_DEPTH then
    refuse(event, ("nested more than %d levels deep"):format(MAX_DEPTH))
  end
  local before = self.count
  self.count = before + 1
  local value
  if event.type == "SCALAR" then
    value = scalar(event)
  else
    value = event.type == "MAPPING_START" and self:mapping(depth) or self:sequence(depth)
  end
  if event.anchor then
    self.anchors[event.anchor] = { value = value, count = self.count - before }
  end
  return value
end

--- The one document in `text`. Raises text that names the line of a fault.
---@param text string
---@return any
return function(text)
  local reader = setmetatable({ next = require("yaml").parser(text), anchors = {}, count = 0, aliased = 0 }, Reader)
  local document = json.null
  for event in reader.next do
    if event.type == "DOCUMENT_START" then
      local value = reader:value(reader.next(), 1)
      if value ~= json.null and document ~= json.null then
        refuse(event, "a second document begins; keep one in the file")
      elseif value ~= json.null then
        document = value
      end
    end
  end
  return document
end
