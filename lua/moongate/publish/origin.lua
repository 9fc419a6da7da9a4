-- Which web pages may use an MCP endpoint. Without this check, any page could reach a local gateway by DNS rebinding.
local server = require "moongate.server"

local origin = {}

---@param text string
---@return boolean
local function is_loopback(text)
  local host = (text:match "^https?://(.+)$" or ""):gsub(":%d+$", "")
  return host == "localhost" or host == "[::1]" or host:find "^127%.%d+%.%d+%.%d+$" ~= nil
end

---@param header string the request's Origin
---@return boolean
function origin.is_allowed(header)
  local text = header:lower()
  for _, allowed in ipairs(server.settings().origins) do
    if allowed == text then
      return true
    end
  end
  return is_loopback(text)
end

return origin
