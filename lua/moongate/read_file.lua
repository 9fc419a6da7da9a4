-- A file's contents; or nil and the problem, which starts with the path.
---@param path string
---@return string? text
---@return string? problem
return function(path)
  local file, problem = io.open(path, "rb")
  if not file then
    return nil, problem
  end
  local text, reason = file:read "*a"
  file:close()
  return text, reason and path .. ": " .. reason
end
