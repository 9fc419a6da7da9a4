-- The parts that requests and replies share, between how a spec writes them and how they cross into C.
local core = require "moongate.core"
local mistake = require "moongate.config.mistake"
local shape = require "moongate.config.shape"

local message = {}

local header_value = shape.where("text, a number or a list", function(value)
  return type(value) == "string" or type(value) == "number" or type(value) == "table"
end)

--- The shapes of `headers`, `body` and `json`, added to those given.
---@param fields table<string, mg.Shape>
---@return mg.Shape
function message.shape(fields)
  fields.headers = shape.optional(shape.map(header_value), {})
  fields.body = shape.optional(shape.string)
  fields.json = function(value)
    return value
  end
  return shape.record(fields)
end

--- Gives the headers as a flat list, and the body, which is `json` encoded if that is given.
---@param written { headers: table, body: string?, json: any }
---@param path string
---@return string[] headers
---@return string? body
function message.flatten(written, path)
  local headers, typed = {}, false
  for _, name in ipairs(shape.sorted_keys(written.headers)) do
    local values = written.headers[name]
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      headers[#headers + 1], headers[#headers + 2] = name, tostring(value)
    end
    typed = typed or name:lower() == "content-type"
  end
  if written.json == nil then
    return headers, written.body
  end
  local body, err = core.json.encode(written.json)
  if written.body or not body then
    mistake.raise(path, "%s", body and "give body or json, not both" or "json: " .. err)
  end
  if not typed then
    headers[#headers + 1], headers[#headers + 2] = "Content-Type", "application/json"
  end
  return headers, body
end

local any_case = {
  __index = function(headers, name)
    return type(name) == "string" and rawget(headers, name:lower()) or nil
  end,
}

--- Fills in `headers`, which can be read in any case, `body`, and `json` if the body is that.
---@param into table
---@param flat_headers string[]
---@param body string?
---@return table
function message.read(into, flat_headers, body)
  local headers = {}
  for index = 1, #flat_headers, 2 do
    local name, value = flat_headers[index]:lower(), flat_headers[index + 1]
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  into.headers, into.body, into.json = setmetatable(headers, any_case), body, body and core.json.decode(body)
  return into
end

return message
