-- mg.toolbridge: lists and invokes the tools that a toolbridge endpoint offers to a voice session.
local core = require "moongate.core"
local cache = require "moongate.cache"
local constants = require "moongate.constants"
local declared = require "moongate.config.declared"
local mistake = require "moongate.config.mistake"
local shape = require "moongate.config.shape"
local shapes = require "moongate.declaration.shapes"

local toolbridge = {}

---@class mg.ToolbridgeOptions
---@field manifestUrl string Where the list of tools is fetched.
---@field invokeUrl string Where a tool is invoked.
---@field timeout? string Bounds each fetch and each invoke ("10s").
---@field maxCallsPerSession? integer Attempts allowed per session id, failed ones too (20).
---@field maxSessions? integer Most sessions counted at once (1,000,000); past it, new ones are refused.
---@field store? string A cache that keeps the counts; with Redis they hold for every gateway that shares it.
---@field tls? mg.Tls A private CA or a client certificate.
---@field proxy? string The URL of a proxy.

---@class mg.ToolbridgeSession
---@field id? string|integer What the cap counts by.
---@field credential? string Sent as the bearer token.
---@field locale? string Such as "en-US".
---@field personaId? string

---@class mg.ToolDefinition
---@field name string
---@field description? string
---@field parameters? table A JSON Schema.
---@field timeout_ms? number The endpoint's hint; the bridge does not apply it.

---@class mg.ToolPayload
---@field result? string The tool's answer, unless there is an `error`.
---@field data? any The same as data, if there is any.
---@field error? { code: string, message: string }
---@field user_guidance? table What to tell the user.

local defaults = constants.toolbridge

--- Zero means the default too.
---@param inner mg.Shape
---@param default any
---@return mg.Shape
local function defaulted(inner, default)
  return function(value, path)
    local checked = shape.optional(inner, 0)(value, path)
    return checked == 0 and inner(default, path) or checked
  end
end

local options_shape = shape.record {
  manifestUrl = shapes.url,
  invokeUrl = shapes.url,
  timeout = defaulted(shape.duration, defaults.timeout),
  maxCallsPerSession = defaulted(shape.integer(0, 2 ^ 31 - 1), defaults.maxCallsPerSession),
  maxSessions = defaulted(shape.integer(0), defaults.maxSessions),
  store = shape.optional(cache.find),
  tls = shape.optional(shapes.tls),
  proxy = shape.optional(shapes.proxy),
}

---@class mg.Toolbridge
---@field name string
---@field manifestUrl string
---@field invokeUrl string
---@field timeout number In seconds.
---@field maxCallsPerSession integer
---@field maxSessions integer
---@field package handle userdata
local Toolbridge = {}
Toolbridge.__index = Toolbridge

--- A session's members often come straight from a client's JSON, so one of the wrong type is absent and no mistake.
---@param value any
---@return string?
local function text(value)
  return type(value) == "string" and value or nil
end

---@param id any
---@return string?
local function id_text(id)
  local is_number = type(id) == "number" or (type(id) == "userdata" and id ~= core.json.null)
  return is_number and core.json.encode(id) or text(id)
end

---@param self any
---@param session any
---@param method string
---@return string?
local function credential_of(self, session, method)
  if getmetatable(self) ~= Toolbridge then
    mistake.raise(method, "is a method; call it with a colon, as in bridge:%s(session)", method)
  elseif type(session) ~= "table" then
    mistake.raise(method, "needs a session such as { id = ..., credential = ... }, not a %s", type(session))
  end
  return text(session.credential)
end

--- The session's tools. Always a list: an empty one without a credential, and with `err` after a failure.
---@param session mg.ToolbridgeSession
---@return mg.ToolDefinition[] tools
---@return mg.Error? err
function Toolbridge:definitions(session)
  local credential = credential_of(self, session, "definitions")
  local tools, err = core.toolbridge.definitions(self.handle, credential)
  if tools then
    return tools
  end
  return core.json.array(), err
end

--- Starts to fetch the session's tools, and does not wait.
---@param session mg.ToolbridgeSession
function Toolbridge:prefetch(session)
  local credential = credential_of(self, session, "prefetch")
  core.toolbridge.prefetch(self.handle, credential)
end

--- Invokes a tool, at most once. Whatever happens, there is a payload for the model.
---@param session mg.ToolbridgeSession
---@param tool string
---@param args? table
---@return mg.ToolPayload payload
---@return boolean ok False if the arguments could not be sent, or the reply could not be read.
function Toolbridge:execute(session, tool, args)
  local credential = credential_of(self, session, "execute")
  local id, locale, persona = id_text(session.id), text(session.locale), text(session.personaId)
  local outcome = core.toolbridge.execute(self.handle, text(tool), args, credential, id, locale, persona)
  return outcome[1], outcome[2]
end

--- Declares a client of one toolbridge endpoint.
---@param name string
---@param options mg.ToolbridgeOptions
---@return mg.Toolbridge
function toolbridge.declare(name, options)
  local path = declared.begin("toolbridge", name)
  shape.name(name, mistake.join(path, "name"))
  local bridge = options_shape(options, path)
  bridge.name = name
  bridge.version = constants.wireVersion
  bridge.maxResponseBytes = defaults.maxResponseBytes
  bridge.manifestTtl = shape.parse_duration(defaults.manifestTtl)
  bridge.sessionIdle = shape.parse_duration(defaults.sessionIdle)
  bridge.store = bridge.store and bridge.store.handle
  declared.add("toolbridge", name, bridge, path)
  bridge.handle = core.toolbridge.open(bridge)
  return setmetatable(bridge, Toolbridge)
end

return toolbridge
