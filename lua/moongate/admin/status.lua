-- The document at /status: what the config declares, and how each part is doing.
local core = require "moongate.core"
local figures = require "moongate.admin.figures"

local BREAKER_STATES = { [0] = "closed", "open", "probing" }

--- Copies of the summary's items, each with what `extra` gives for it.
---@param items table[]
---@param extra fun(item: table): table
---@return table[]
local function annotate(items, extra)
  local annotated = core.json.array {}
  for index, item in ipairs(items) do
    annotated[index] = extra(item)
    for key, value in pairs(item) do
      annotated[index][key] = value
    end
  end
  return annotated
end

--- A config can raise any bytes, and JSON must be UTF-8.
---@param text string
---@return string
local function encodable(text)
  return core.json.encode(text) and text or (text:gsub("[\128-\255]", "?"))
end

---@param supervisor mg.Supervisor
---@param report mg.Report
---@return table
return function(supervisor, report)
  local summary, process = supervisor.summary, report.process[""]

  ---@param kind string
  ---@param name string
  ---@return table<string, number>?
  local function reported(kind, name)
    return report[kind] and report[kind][name]
  end

  ---@param kind string
  ---@param name string
  ---@return table
  local function with_traffic(kind, name)
    local traffic = figures.traffic(reported(kind, name))
    traffic.buckets = traffic.calls > 0 and traffic.buckets or core.json.array {}
    return { traffic = traffic }
  end

  local errors = core.json.array {}
  for line in core.supervisor.recent_errors(supervisor.handle):gmatch "[^\n]+" do
    table.insert(errors, 1, (core.json.decode(line)))
  end

  local now = core.runtime.now()
  return {
    version = core.version,
    time = now,
    uptimeSeconds = math.floor(now - supervisor.started),
    draining = supervisor.draining,
    workers = supervisor.workers,
    stuckWorkers = process.stuckWorkers,
    connections = process.connections,
    canControl = summary.settings.admin.resource ~= nil,
    reloads = {
      done = supervisor.reloads.ended - supervisor.reloads.refused,
      refused = supervisor.reloads.refused,
      problem = supervisor.reloads.problem and encodable(supervisor.reloads.problem),
    },
    routes = annotate(summary.routes, function(route)
      return with_traffic("route", route.pattern)
    end),
    unmatched = with_traffic("route", "unmatched"),
    remotes = annotate(summary.callables, function(callable)
      local extra, breaker = with_traffic(callable.kind, callable.name), reported("breaker", callable.name)
      extra.breaker = breaker and BREAKER_STATES[breaker.state]
      return extra
    end),
    toolbridges = annotate(summary.toolbridges, function(bridge)
      return with_traffic("bridge", bridge.name)
    end),
    caches = annotate(summary.caches, function(cache)
      return reported("cache", cache.name) or {}
    end),
    tools = summary.tools,
    errors = errors,
  }
end
