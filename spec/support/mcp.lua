-- Scripted MCP servers on a spec's upstream. In any reply, "$ID" stands for the request's JSON-RPC id.
local cjson = require "cjson"

local mcp = { MODERN = "2026-07-28", LEGACY = "2025-11-25" }

---@param result string JSON
---@return string
function mcp.response(result)
  return ('{"jsonrpc":"2.0","id":$ID,"result":%s}'):format(result)
end

--- The response of a tool whose structured result is `{ n = 1 }`.
mcp.ONE = mcp.response '{"content":[],"structuredContent":{"n":1}}'

---@param reply spec.Canned
---@param more? spec.Canned
---@return spec.Canned
local function with(reply, more)
  for key, value in pairs(more or {}) do
    reply[key] = value
  end
  return reply
end

---@param result string JSON
---@param more? spec.Canned
---@return spec.Canned
function mcp.result(result, more)
  return with({ body = mcp.response(result) }, more)
end

---@param status integer
---@param code integer
---@param message? string
---@param data? any
---@return spec.Canned
function mcp.error(status, code, message, data)
  local error = cjson.encode { code = code, message = message or "refused", data = data }
  return { status = status, body = ('{"jsonrpc":"2.0","id":$ID,"error":%s}'):format(error) }
end

---@param chunks string[]
---@param more? spec.Canned
---@return spec.Canned
function mcp.stream(chunks, more)
  return with({ headers = { ["Content-Type"] = "text/event-stream" }, chunks = chunks }, more)
end

---@param data string
---@return string
function mcp.event(data)
  return "data: " .. data .. "\n\n"
end

--- The reply to `initialize`, which opens the session "session-ID".
---@param version string
---@param more? spec.Canned
---@return spec.Canned
function mcp.welcome(version, more)
  local result = ('{"protocolVersion":"%s","capabilities":{"tools":{}},"serverInfo":{"name":"mock","version":"1"}}')
  return with(mcp.result(result:format(version), { headers = { ["Mcp-Session-Id"] = "session-$ID" } }), more)
end

---@class spec.McpServer
---@field url string
---@field private upstream spec.Upstream
---@field private path string
local Server = {}
Server.__index = Server

---@private
---@param what? string a JSON-RPC method, "GET" or "DELETE"; "POST" for all messages
function Server:route(what)
  return what and (what:match "^%u+$" and what .. " " .. self.path or self.path .. "#" .. what) or self.path
end

--- Sets the replies to a method, in turn. Earlier requests for it are forgotten.
---@param what string
---@param ... spec.Canned
---@return spec.McpServer
function Server:on(what, ...)
  for _, reply in ipairs { ... } do
    reply.fill = true
  end
  self.upstream:on(self:route(what), ...)
  return self
end

for _, name in ipairs { "requests", "last", "count", "release" } do
  Server[name] = function(self, what, ...)
    return self.upstream[name](self.upstream, self:route(what), ...)
  end
end

---@param count integer
---@param what? string
function Server:arrived(count, what)
  self.upstream:arrived(count, self:route(what))
end

--- What each request so far was, in order.
---@return string[]
function Server:history()
  local history = {}
  for index, request in ipairs(self:requests()) do
    history[index] = request.rpc or request.method
  end
  return history
end

--- Makes it a fresh, well-behaved server of that revision, whose tools all answer `{ n = 1 }`.
---@param version string
---@return spec.McpServer
function Server:speak(version)
  self:on("POST", { status = 202 }):on("DELETE", {}):on("GET", { status = 405 }):on("tools/call", { body = mcp.ONE })
  self:on("tools/list", mcp.result '{"tools":[]}')
  if version == mcp.MODERN then
    self:on("initialize", mcp.error(400, -32022, "unsupported", { supported = { version } }))
    return self:on("server/discover", mcp.result(('{"supportedVersions":["%s"]}'):format(version)))
  end
  return self:on("initialize", mcp.welcome(version)):on("server/discover", mcp.error(400, -32000))
end

local serial = 0

--- A server at a URL of its own, so that nothing is known of its era.
---@param upstream spec.Upstream
---@param version string
---@return spec.McpServer
function mcp.server(upstream, version)
  serial = serial + 1
  local path = "/mcp/" .. serial
  return setmetatable({ upstream = upstream, path = path, url = upstream.url .. path }, Server):speak(version)
end

--- Declares a remote in this process that reads `n` from the tool "probe", and sends `user` as the header X-User.
---@param server { url: string }
---@param client? table further keys of `client.mcp`
---@param declaration? table further keys of the declaration
---@return mg.Callable
function mcp.remote(server, client, declaration)
  serial = serial + 1
  return require("moongate").remote("tool" .. serial, with({
    input = { user = "string?" },
    client = { transport = "mcp", mcp = with({ url = server.url, tool = "probe" }, client) },
    request = { { input = "user", header = "X-User" } },
    response = { mappings = { { path = "/n", output = "n" } } },
  }, declaration))
end

return mcp
