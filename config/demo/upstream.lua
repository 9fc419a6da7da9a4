-- The services behind the demo gateway, with made-up data: an HTTP API, an MCP server and a toolbridge.
local mg = require "moongate"

mg.server { listen = "127.0.0.1:8081", workers = 1, accessLog = false }
mg.resources { dir = "secrets" }

local accounts = {
  acme = {
    ["7"] = { name = "Front desk", roles = { "admin", "billing" }, plan = "enterprise" },
    ["8"] = { name = "Night shift", roles = { "viewer" } },
  },
  globex = {
    ["7"] = { name = "Dispatch", roles = { "viewer" }, plan = "starter" },
  },
}

local function holds_crm_key(req)
  return mg.crypto.equal(req:header "Authorization" or "", assert(mg.secret "crm")) and {}
end

mg.route("GET /{tenant}/accounts/{id}", {
  auth = holds_crm_key,
  handler = function(req)
    local account = (accounts[req.params.tenant] or {})[req.params.id]
    if not account then
      return mg.fail(404, "There is no such account.")
    end
    return {
      profile = { name = account.name, internal_note = "No mapping reads this, so no caller sees it." },
      roles = account.roles,
      billing = { plan = account.plan, currency = "EUR" },
      meta = { served_at = mg.now() },
      expires_in = 120,
    }
  end,
})

local weather = mg.operation("weather", {
  description = "Today's weather at a location.",
  input = { location = "string" },
  output = { location = "string", conditions = "string", high = "number", low = "number" },
  run = function(input)
    return { location = input.location, conditions = "Clear, with a full moon", high = 14.5, low = 6 }
  end,
})

local opening_hours = mg.operation("opening_hours", {
  description = "When the shop is open on a day of the week.",
  input = { day = mg.field("string", { enum = { "mon", "tue", "wed", "thu", "fri", "sat", "sun" } }) },
  output = { hours = "string" },
  run = function(input)
    return { hours = input.day == "sun" and "closed" or "09:00 to 18:00" }
  end,
})

mg.publish { mcp = "/mcp", auth = false, tools = { weather } }
mg.publish { toolbridge = "/bridge", auth = mg.auth.apiKey { resource = "callers.json" }, tools = { opening_hours } }
