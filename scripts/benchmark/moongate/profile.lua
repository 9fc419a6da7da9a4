-- The remote that most cases call: four fields of one of the origin's documents.
local mg = require "moongate"

local profile = {
  origin = "http://127.0.0.1:" .. os.getenv "ORIGIN_PORT",
  -- Binds its inputs to the caller's token and to one document.
  bind = function(document)
    return { token = "header.Authorization", document = document and { value = document } }
  end,
}

---@param prefix string where the document is in the reply
function profile.response(prefix)
  return {
    mappings = {
      { path = prefix .. "/user/id", output = "id" },
      { path = prefix .. "/user/name", output = "name" },
      { path = prefix .. "/user/roles", output = "roles" },
      { path = prefix .. "/tenant/plan", output = "plan" },
    },
  }
end

function profile.client(method, path)
  return { transport = "http", http = { method = method, url = profile.origin .. path } }
end

---@param changes? table keys of the declaration to replace
function profile.declare(name, changes)
  local declaration = {
    description = "A user's profile.",
    input = { token = "string", document = "string" },
    output = { id = "integer", name = "string", roles = { "string" }, plan = "string" },
    client = profile.client("GET", "/{document}"),
    request = { { input = "token", header = "Authorization" }, { input = "document", path = "document" } },
    response = profile.response "",
  }
  for key, value in pairs(changes or {}) do
    declaration[key] = value
  end
  return mg.remote(name, declaration)
end

return profile
