-- Whether a host, perhaps with a port, is this machine whatever DNS says.
---@param authority string
---@return boolean
return function(authority)
  local host = authority:lower():gsub(":%d+$", "")
  return host == "localhost" or host == "[::1]" or host:find "^127%.%d+%.%d+%.%d+$" ~= nil
end
