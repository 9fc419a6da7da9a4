-- Clean-up that runs when the innermost open block ends, whether or not it passed.
local scope = {}

local blocks = {}

function scope.open()
  table.insert(blocks, {})
end

---@param action fun()
function scope.defer(action)
  table.insert(blocks[#blocks], action)
end

--- Runs the innermost block's actions, newest first. All of them run; then their failures are raised as one.
function scope.close()
  local actions, failures = table.remove(blocks), {}
  for index = #actions, 1, -1 do
    local ok, failure = pcall(actions[index])
    if not ok then
      table.insert(failures, tostring(failure))
    end
  end
  if #failures > 0 then
    error(table.concat(failures, "\n"), 0)
  end
end

return scope
