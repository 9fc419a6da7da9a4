-- Short ways to declare remotes and operations in the spec's own process.
local calls = require "spec.support.calls"
local mg = require "moongate"

local declarations = {}

--- A `client` for a request line such as "GET http://host/path".
---@param line string
---@param more? table further keys of its http section
---@return table
function declarations.http(line, more)
  local http = more or {}
  http.method, http.url = line:match "^(%u+) (.*)$"
  return { transport = "http", http = http }
end

---@param line string as for `http`
---@param declaration? table all but the client
---@param more? table further keys of the client's http section
function declarations.remote(line, declaration, more)
  declaration = declaration or {}
  declaration.client = declarations.http(line, more)
  return mg.remote(calls.name(), declaration)
end

--- JSON text with its keys in order.
---@param value any
---@return string
function declarations.sorted(value)
  return assert(require("moongate.core").json.encode_sorted(value))
end

--- Raises unless `text` holds each of the parts.
---@param text string
---@param ... string
function declarations.mentions(text, ...)
  for _, part in ipairs { ... } do
    if not text:find(part, 1, true) then
      error(("expected %q in: %s"):format(part, text), 2)
    end
  end
end

return declarations
