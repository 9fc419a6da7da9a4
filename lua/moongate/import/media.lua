-- Picks among the media types in an OpenAPI `content`.
local document = require "moongate.import.document"

local media = {}

local JSON = { "^application/json$", "^[^*]*[/+]json$", "^application/%*", "^%*/%*$" }

---@param content any
---@param patterns string[] in order of preference
---@return string? media_type
---@return table described
local function find(content, patterns)
  for _, pattern in ipairs(patterns) do
    for media_type, described in document.members(content) do
      if media_type:lower():match("^[^;%s]*"):find(pattern) then
        return media_type, document.object(described) or {}
      end
    end
  end
  return nil, {}
end

--- A range such as */* counts as JSON, unless it stands for a file.
---@param content any
---@return string? media_type
---@return table described
function media.json(content)
  local media_type, described = find(content, JSON)
  local is_file = (document.object(described.schema) or {}).format == "binary"
  return not (is_file and media_type and media_type:find "%*") and media_type or nil, described
end

---@param content any
---@return table? described
function media.form(content)
  local media_type, described = find(content, { "^application/x%-www%-form%-urlencoded$" })
  return media_type and described
end

--- All of them, as in an Accept header; nil for none.
---@param content any
---@return string?
function media.list(content)
  local all = {}
  for media_type in document.members(content) do
    all[#all + 1] = media_type
  end
  return all[1] and table.concat(all, ", ")
end

--- The header's value for a kind of JSON; nil where a remote's own will do.
---@param media_type string
---@return string?
function media.header(media_type)
  return media_type ~= "application/json" and not media_type:find "%*" and media_type or nil
end

return media
