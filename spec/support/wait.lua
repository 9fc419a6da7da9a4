local uv = require "luv"

-- Generous, because it only bounds a spec that is failing anyway, and the machine may be busy.
local wait = { PATIENCE = 30 }

---@return number seconds on a monotonic clock
function wait.now()
  return uv.hrtime() / 1e9
end

--- Polls until `probe` gives a true value, and returns that.
---@generic T
---@param probe fun(): T?
---@param what? string|fun(): string for the error
---@param seconds? number
---@return T
function wait.eventually(probe, what, seconds)
  local deadline = wait.now() + (seconds or wait.PATIENCE)
  repeat
    uv.run "nowait"
    local value = probe()
    if value then
      return value
    end
    uv.sleep(5)
  until wait.now() > deadline
  error("timed out waiting for " .. (type(what) == "function" and what() or what or "a condition"), 2)
end

return wait
