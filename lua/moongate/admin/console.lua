-- The console's page: console.html, with each file that it names as {{NAME}} put in that place.
local core = require "moongate.core"
local reply = require "moongate.reply"

-- Trusted types make the browser refuse any text that a script offers it as markup.
local HEADERS = {
  ["Content-Type"] = "text/html; charset=utf-8",
  ["Content-Security-Policy"] = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    .. "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    .. "require-trusted-types-for 'script'",
  ["X-Content-Type-Options"] = "nosniff",
}

local embedded = core.embedded()

---@param name string
---@return string
local function read(name)
  return assert(embedded["moongate/admin/" .. name], name)
end

local page = read("console.html"):gsub("{{(.-)}}", read)

---@return mg.Reply
return function()
  return reply.respond(200, page, HEADERS)
end
