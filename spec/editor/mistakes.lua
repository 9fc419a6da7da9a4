-- Mistakes that an editor must point out in a project made by `moongate init`. scripts/lint checks that it does.
local mg = require "moongate"
local testing = require "moongate.testing"

mg.remot("a", {}) -- caught: undefined-field
mg.json.encod(1) -- caught: undefined-field
mg.log.inf "text" -- caught: undefined-field
testing.load():reqest "GET /" -- caught: undefined-field

mg.server { workers = true } -- caught: assign-type-mismatch
mg.cache("a", { maxEntries = "many" }) -- caught: assign-type-mismatch
mg.remote("a", { idempotent = "yes" }) -- caught: assign-type-mismatch
mg.remote("a", { client = { transport = "http", http = { method = "GOT", url = "" } } }) -- caught: assign-type-mismatch
mg.operation("a", { readOnly = 1, run = print }) -- caught: assign-type-mismatch
mg.route("GET /", { status = "ok" }) -- caught: assign-type-mismatch
mg.publish { mcp = true, auth = false } -- caught: assign-type-mismatch
mg.auth.jwt { issuer = "https://id.example" } -- caught: missing-fields
mg.field "strng" -- caught: param-type-mismatch

mg.route("GET /", function(req)
  return req:jsn() -- caught: undefined-field
end)

mg.route("GET /", {
  handler = function(req)
    return req:heder "Accept" -- caught: undefined-field
  end,
})
