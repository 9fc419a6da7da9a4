-- Reports a mistake in the operator's code at the operator's own file and line.
local core = require "moongate.core"

local mistake = {}

--- The innermost frame that is neither C nor Moongate's own Lua, as "file:line".
---@return string?
function mistake.location()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sl")
    if not frame then
      return nil
    end
    if frame.currentline > 0 and not frame.source:find "^=moongate/" then
      return (frame.source:match "^@(.*)" or frame.short_src) .. ":" .. frame.currentline
    end
  end
end

--- Extends a key path such as `remote "account":` or `remote "account": client`.
---@param path string
---@param key any
---@return string
function mistake.join(path, key)
  local top = path == "" or path:sub(-1) == ":"
  local gap = (top and path ~= "") and " " or ""
  if type(key) == "string" and key:find "^[%a_][%w_]*$" then
    return path .. (top and gap or ".") .. key
  end
  return path .. gap .. "[" .. mistake.show(key) .. "]"
end

--- A value as it would be written in Lua, on one line; anything but a scalar by its kind.
---@param value any
---@return string
function mistake.show(value)
  local kind = type(value)
  if kind == "string" then
    return (("%q"):format(value):gsub("\\\n", "\\n"))
  elseif kind == "userdata" then
    return core.json.encode(value) or "a userdata" -- null, or a long integer
  end
  return (kind == "number" or kind == "boolean" or kind == "nil") and tostring(value) or "a " .. kind
end

--- Raises "file:line: path: message". The message says what is wrong and what to do.
---@param path string
---@param message string a format for the arguments that follow
---@param ... any
function mistake.raise(path, message, ...)
  local location = mistake.location()
  local subject = path == "" and "" or path:gsub(":$", "") .. ": "
  error((location and location .. ": " or "") .. subject .. message:format(...), 0)
end

---@param a string
---@param b string
---@return integer
local function edit_distance(a, b)
  local above = {}
  for j = 0, #b do
    above[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
    end
    above = row
  end
  return above[#b]
end

local MOST_LISTED = 16

--- Advice for a name that is not among the keys of `known`: the nearest of them, and all if that is no near miss.
---@param name any
---@param known table<string, any>
---@return string
function mistake.suggest(name, known)
  local wanted, nearest, least = tostring(name):lower(), nil, math.huge
  local all = {}
  for candidate in pairs(known) do
    all[#all + 1] = candidate
    local abbreviated = #wanted >= 3 and candidate:lower():sub(1, #wanted) == wanted
    local distance = math.min(edit_distance(wanted, candidate:lower()), abbreviated and 1.5 or math.huge)
    if distance < least or (distance == least and candidate < nearest) then
      nearest, least = candidate, distance
    end
  end
  if not nearest then
    return "there are none"
  end
  table.sort(all)
  local listed = least > 2 and #all > 1 and #all <= MOST_LISTED
  local choices = listed and (" The choices are %s."):format(table.concat(all, ", ")) or ""
  return ("did you mean %s?%s"):format(mistake.show(nearest), choices)
end

return mistake
