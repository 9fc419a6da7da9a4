-- A gateway that serves the same calls as routes, as MCP tools and through the toolbridge.
local t = require "spec.support"

local KEYS = [[{
  "ada": {"tenant": "acme"}, "ada-2": {"tenant": "acme"}, "root": {"tenant": "globex", "admin": true}, "drifter": {}
}]]

local CONFIG = [[
  mg.resources { dir = "." }
  mg.cache("accounts", {})
  local user = mg.auth.apiKey { resource = "keys" }
  local function http(method, path, timeout)
    return { transport = "http", http = { method = method, url = os.getenv "UP" .. path, timeout = timeout } }
  end

  local account = mg.remote("account", {
    description = "Look up one account.",
    input = { tenant = "string", id = mg.field("integer", { min = 1, description = "The account's number." }) },
    output = { name = "string", id = "integer?", roles = { "string" } },
    client = http("GET", "/{tenant}/accounts/{id}", "25s"),
    request = { { input = "tenant", path = "tenant" }, { input = "id", path = "id" } },
    response = {
      mappings = {
        { path = "/name", output = "name" },
        { path = "/id", output = "id", optional = true },
        { path = "/roles", output = "roles" },
      },
      errors = { ["422"] = { { path = "/reason", output = "reason" } } },
    },
    cache = { name = "accounts", ttl = "1m", partition = { "tenant" } },
  })
  local book = mg.remote("book", { client = http("POST", "/book") })
  local whoami = mg.operation("whoami", {
    input = { tenant = "string", note = "string?" },
    run = function(input) return input end,
  })
  local taken = mg.operation("taken", { run = function()
    local guidance = { title = "Taken", body = "Offer another time." }
    return mg.fail(409, "That slot is taken.", { code = "slot_taken", retryable = true, guidance = guidance })
  end })
  local broken = mg.operation("broken", { run = function() error "private detail" end })
  local purge = mg.operation("purge", { run = function() return { dropped = account:invalidate() } end })

  local tenant = { tenant = "auth.tenant" }
  mg.route("GET /accounts/{id}", { auth = user, call = account, bind = tenant })
  mg.route("POST /whoami", { auth = user, call = whoami, bind = tenant })
  mg.publish {
    mcp = "/mcp", toolbridge = "/bridge", auth = user,
    tools = {
      { call = account, bind = tenant },
      book,
      { call = whoami, bind = tenant, name = "who.am-i", description = "Says \"who\"." },
      taken,
      broken,
      { call = purge, allow = function(identity) return identity.admin end },
    },
  }
]]

--- `more` is added to the config, and may use its locals.
---@param more? string
---@return spec.Gateway
---@return spec.Upstream
return function(more)
  local upstream = t.upstream()
  local options = { files = { keys = KEYS }, env = { UP = upstream.url }, workers = 2 }
  return t.gateway(CONFIG .. (more or ""), options), upstream
end
