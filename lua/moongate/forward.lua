-- mg.forward: passes a request on, and streams the reply back.
local core = require "moongate.core"
local mistake = require "moongate.config.mistake"
local shape = require "moongate.config.shape"
local shapes = require "moongate.declaration.shapes"

---@class mg.ForwardOptions
---@field keep? string[] Headers to pass on that are otherwise withheld, such as Authorization, Cookie and Host.
---@field header? table<string, string> Headers to add, in place of the client's of the same name.
---@field credential? mg.Credential A secret to send, as a `header` or in the `query`.
---@field tls? mg.Tls A private CA, or a client certificate.
---@field proxy? string A proxy to go through.
---@field timeout? string How long to wait for the reply's head, within the route's deadline.

local forward = {}

local PATH = "mg.forward:"
local MOST_REMEMBERED = 1024

--- Options arrive with every request, mostly as fresh tables with the same contents. Each value is checked only once.
---@param check mg.Shape
---@param path string
---@return fun(value: any): any
local function remembering(check, path)
  local known, count = {}, 0
  return function(value)
    local key = core.json.encode_sorted(value)
    local checked = known[key]
    if checked == nil then
      checked = check(value, path)
      if count == MOST_REMEMBERED then
        known, count = {}, 0
      end
      if key then
        known[key], count = checked, count + 1
      end
    end
    return checked
  end
end

---@type mg.Shape
local function url_shape(value, path)
  local names = shapes.placeholders(shapes.url_template(value, path))
  for index, name in ipairs(names) do
    names[index] = name:match "^(.+)%.%.%.$" or name
  end
  return names
end

---@type mg.Shape
local function credential_shape(value, path)
  local credential = shapes.credential(value, path)
  shapes.resource(credential.resource, mistake.join(path, "resource"))
  if credential.argument then
    mistake.raise(path, "cannot be a tool's `argument` here; use `header` or `query`")
  end
  return credential
end

--- Gives the names and their values, in turn.
---@type mg.Shape
local function header_shape(value, path)
  local list = {}
  for name, text in pairs(shapes.header(value, path)) do
    list[#list + 1] = name
    list[#list + 1] = text
  end
  return list
end

local placeholders_of = remembering(url_shape, mistake.join(PATH, "url"))

---@type table<string, fun(value: any): any>
local checks = {}
for key, check in pairs {
  keep = shape.list(shapes.token),
  header = header_shape,
  credential = credential_shape,
  tls = shapes.tls,
  proxy = shapes.proxy,
  timeout = shape.duration,
} do
  checks[key] = remembering(check, mistake.join(PATH, key))
end

--- The names and their values, in turn.
---@param names string[]
---@param params table<string, any>
---@return string[]
local function param_list(names, params)
  local list = {}
  for _, name in ipairs(names) do
    local value = params[name]
    value = type(value) == "string" and value or core.json.scalar_text(value)
    if not value then
      mistake.raise(PATH .. " url", "{%s} is not among req.params; %s", name, mistake.suggest(name, params))
    end
    list[#list + 1] = name
    list[#list + 1] = value
  end
  return list
end

---@param headers string[]
---@param credential mg.Credential
local function check_clash(headers, credential)
  for index = 1, credential.header and #headers or 0, 2 do
    if headers[index]:lower() == credential.header:lower() then
      mistake.raise(PATH .. " header", "%s is also the credential's header; remove one", mistake.show(headers[index]))
    end
  end
end

--- The reply that `url` gives to this request, for a handler to return. `{name}` and `{name...}` in the URL's path are
--- filled from `req.params`.
---@param req mg.Request
---@param url string
---@param options mg.ForwardOptions?
---@return mg.Reply
function forward.forward(req, url, options)
  core.forward.check_request(req)
  local names = placeholders_of(url)
  local reply = { url = url, params = names[1] and param_list(names, req.params) }
  for key, value in pairs(options == nil and {} or shape.table(options, PATH .. " options")) do
    if not checks[key] then
      mistake.raise(mistake.join(PATH, key), "unknown key; %s", mistake.suggest(key, checks))
    end
    reply[key] = checks[key](value)
  end
  if reply.header and reply.credential then
    check_clash(reply.header, reply.credential)
  end
  return setmetatable(reply, core.forward.metatable)
end

return forward
