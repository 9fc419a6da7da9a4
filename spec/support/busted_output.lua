-- Prints each failure as it happens, then one line of counts, which scripts/test adds up.
local pretty = require "pl.pretty"
local socket = require "socket"

return function()
  local busted = require "busted"
  local full_name = require "busted.outputHandlers.base"().getFullName
  local began, file, passed, failed = socket.gettime(), nil, 0, 0

  local function on(channel, action)
    busted.subscribe(channel, function(...)
      action(...)
      return nil, true
    end)
  end

  local function report(element, message, traceback)
    local text = type(message) == "table" and pretty.write(message) or tostring(message)
    print(("FAILED %s\n%s%s\n"):format(full_name(element), text, traceback or ""))
    failed = failed + 1
  end

  local function subscribe()
    on({ "file", "start" }, function(element)
      file = element.name
    end)
    on({ "test", "end" }, function(element, _, status)
      if status == "success" then
        passed = passed + 1
      elseif status == "pending" then
        report(element, "A pending spec checks nothing.")
      end
    end)
    on({ "failure" }, function(element, _, message)
      report(element, message)
    end)
    on({ "error" }, function(element, _, message, trace)
      report(element, message, trace and trace.traceback)
    end)
    on({ "exit" }, function()
      print(("%s: %d passed, %d failed (%.1fs)"):format(file, passed, failed, socket.gettime() - began))
    end)
  end

  return { subscribe = subscribe }
end
