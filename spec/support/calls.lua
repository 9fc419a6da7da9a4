-- Declares remotes in this process, briefly, and runs calls side by side.
local mg = require "moongate"

local calls = {}

local declared = 0

--- A name that no other declaration has.
---@return string
function calls.name()
  declared = declared + 1
  return "declared-" .. declared
end

--- An HTTP remote whose output is `{ reply = BODY }`, unless `extra` says otherwise.
---@param line string "METHOD URL"
---@param extra? table keys of the declaration; `http` adds to its client
---@return mg.Callable
function calls.remote(line, extra)
  local method, url = line:match "^(%S+) (.*)$"
  local http = { method = method, url = url }
  local declaration = {
    client = { transport = "http", http = http },
    response = { mappings = { { path = "", output = "reply", optional = true } } },
  }
  for key, value in pairs(extra or {}) do
    declaration[key] = value
  end
  for key, value in pairs(declaration.http or {}) do
    http[key] = value
  end
  declaration.http = nil
  return mg.remote(calls.name(), declaration)
end

--- The `err` of a call that must fail with that kind.
---@param kind string
---@param output any
---@param err any
---@return mg.Error
function calls.fails(kind, output, err)
  if output ~= nil or err.kind ~= kind then
    error(("expected a %s error, got %s"):format(kind, err and err.kind .. ": " .. err.message or "success"), 2)
  end
  return err
end

--- Runs `action` that many times at once, and gives mg.parallel's results and errors.
---@param count integer
---@param action function
---@return table results
---@return table? errors
function calls.at_once(count, action)
  local actions = {}
  for index = 1, count do
    actions[index] = action
  end
  return mg.parallel(actions)
end

return calls
