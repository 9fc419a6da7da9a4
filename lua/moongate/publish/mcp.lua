-- An MCP server over Streamable HTTP, for tools only. It keeps no sessions and opens no streams, and serves the
-- handshake revisions and the stateless one at the same URL.
local core = require "moongate.core"
local crypto = require "moongate.crypto"
local json = require "moongate.json"
local origin = require "moongate.publish.origin"
local reply = require "moongate.reply"
local schema = require "moongate.schema"
local wire = require "moongate.publish.wire"

local mcp = {}

local string_at, encode = wire.string_at, json.encode

local STATELESS, NEWEST_HANDSHAKE, BATCHING = "2026-07-28", "2025-11-25", "2025-03-26"
local HANDSHAKE_REVISIONS = { [NEWEST_HANDSHAKE] = true, ["2025-06-18"] = true, [BATCHING] = true }
local REVISIONS = { STATELESS, NEWEST_HANDSHAKE, "2025-06-18", BATCHING }
local MAX_BATCH = 100

local PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
local HEADER_MISMATCH, UNSUPPORTED_REVISION = -32020, -32022

local SERVER_INFO = core.json.encode_sorted { name = "moongate", version = core.version }
local CAPABILITIES = '"capabilities":{"tools":{}}'
-- The list depends on the caller, and a reload may change it at any moment.
local FRESHNESS = '"ttlMs":0,"cacheScope":"private"'
local STATELESS_META = '{"io.modelcontextprotocol/serverInfo":' .. SERVER_INFO .. "}"
local STATELESS_ENDING = ',"resultType":"complete","_meta":' .. STATELESS_META .. "}}"

--- Where the parts of the message at `root` are.
---@param root string a JSON Pointer
---@return table<string, string>
local function pointers(root)
  local meta = root .. "/params/_meta/io.modelcontextprotocol~1"
  return {
    root = root,
    jsonrpc = root .. "/jsonrpc",
    id = root .. "/id",
    method = root .. "/method",
    name = root .. "/params/name",
    arguments = root .. "/params/arguments",
    revision = meta .. "protocolVersion",
    capabilities = meta .. "clientCapabilities",
  }
end

local SINGLE = pointers ""

---@class mg.McpFault
---@field status integer
---@field error { code: integer, message: string, data: table? }

---@param status integer
---@param code integer
---@param message string
---@param data table?
---@return nil
---@return mg.McpFault
local function fault(status, code, message, data)
  return nil, { status = status, error = { code = code, message = message, data = data } }
end

---@param requested string
---@param supported string[]
local function unsupported(requested, supported)
  -- A header need not be UTF-8, and JSON must be.
  local data = { requested = encode(requested) and requested or "", supported = supported }
  return fault(400, UNSUPPORTED_REVISION, "this protocol version is not supported", data)
end

---@param id string? as JSON
---@param _ nil
---@param problem mg.McpFault
---@return integer status
---@return string response
local function refuse(id, _, problem)
  local error_text = core.json.encode_sorted(problem.error)
  return problem.status, '{"jsonrpc":"2.0","id":' .. (id or "null") .. ',"error":' .. error_text .. "}"
end

---@class mg.McpServer
---@field catalog mg.Catalog
---@field listing fun(identity: mg.Identity?): string
---@field count mg.Check

--- Gives the members of its result as JSON text.
---@alias mg.McpMethod fun(server: mg.McpServer, req: mg.Request, at: table, stateless: boolean): string?, mg.McpFault?

---@type mg.McpMethod
local function list_tools(server, req, at, stateless)
  if not wire.is_absent(req:raw(at.root .. "/params/cursor")) then
    return fault(200, INVALID_PARAMS, "this cursor is unknown; every tool is on the first page")
  end
  return '"tools":' .. server.listing(req.auth) .. (stateless and "," .. FRESHNESS or "")
end

---@param req mg.Request
---@param err mg.Error
---@return string
local function failed_call(req, err)
  local _, problem, tool_text = wire.report(req, err)
  return '"content":[{"type":"text","text":' .. encode(tool_text or problem) .. '}],"isError":true'
end

---@param req mg.Request
---@param name string
---@return boolean
local function header_names(req, name)
  local header = req:header "mcp-name"
  return header == name or header == "=?base64?" .. crypto.base64(name) .. "?="
end

---@type mg.McpMethod
local function call_tool(server, req, at, stateless)
  local name = string_at(req, at.name)
  if not name then
    return fault(200, INVALID_PARAMS, "params.name must be the name of a tool")
  elseif stateless and not header_names(req, name) then
    return fault(400, HEADER_MISMATCH, "the Mcp-Name header must equal params.name")
  end
  local tool = server.catalog:find(name, req.auth)
  if not tool then
    return fault(200, INVALID_PARAMS, "unknown tool: " .. name)
  end
  if at ~= SINGLE and at.root ~= "/0" then
    -- The guard counted the request once, and a batch must not multiply what the limit admits.
    local _, err = server.count(req)
    if err then
      return failed_call(req, err)
    end
  end
  if stateless and tool.call.readOnly then
    -- Leaving is how such a client cancels. Anything that may write runs on, as on a route.
    core.route.stop_on_leave(req)
  end

  local output, err = tool.binding:invoke(req, at.arguments)
  if output then
    local content = '"content":[{"type":"text","text":' .. encode(output) .. "}]"
    return (stateless or wire.is_object(output)) and content .. ',"structuredContent":' .. output or content
  end
  local arguments = req:raw(at.arguments)
  if not wire.is_absent(arguments) and not wire.is_object(arguments) then
    return fault(200, INVALID_PARAMS, "params.arguments must be an object")
  end
  return failed_call(req, err --[[@as mg.Error]])
end

---@type table<string, mg.McpMethod>
local HANDSHAKE_METHODS = {
  ["tools/list"] = list_tools,
  ["tools/call"] = call_tool,
  ping = function()
    return ""
  end,
  initialize = function(_, req, at)
    if at ~= SINGLE then
      return fault(400, INVALID_REQUEST, "initialize cannot be part of a batch")
    end
    local offered = string_at(req, "/params/protocolVersion")
    if not offered then
      return fault(200, INVALID_PARAMS, "params.protocolVersion must be a string")
    end
    local revision = HANDSHAKE_REVISIONS[offered] and offered or NEWEST_HANDSHAKE
    return ('"protocolVersion":"%s",%s,"serverInfo":%s'):format(revision, CAPABILITIES, SERVER_INFO)
  end,
}

---@type table<string, mg.McpMethod>
local STATELESS_METHODS = {
  ["tools/list"] = list_tools,
  ["tools/call"] = call_tool,
  ["server/discover"] = function()
    return ('"supportedVersions":["%s"],%s,%s'):format(STATELESS, CAPABILITIES, FRESHNESS)
  end,
}

---@param req mg.Request
---@param method string
---@param header string? MCP-Protocol-Version
---@param revision string? the one in `_meta`
---@return mg.McpMethod?
---@return mg.McpFault?
local function find_stateless(req, method, header, revision)
  if not revision or not wire.is_object(req:raw(SINGLE.capabilities)) then
    local message = "params._meta must have io.modelcontextprotocol/protocolVersion and /clientCapabilities"
    return fault(400, INVALID_PARAMS, message)
  elseif header ~= revision then
    return fault(400, HEADER_MISMATCH, "the MCP-Protocol-Version header must equal the version in params._meta")
  elseif revision ~= STATELESS then
    return unsupported(revision, { STATELESS })
  elseif req:header "mcp-method" ~= method then
    return fault(400, HEADER_MISMATCH, "the Mcp-Method header must equal method")
  elseif not STATELESS_METHODS[method] then
    return fault(404, UNKNOWN_METHOD, "unknown method: " .. method)
  end
  return STATELESS_METHODS[method]
end

---@param method string
---@param header string? MCP-Protocol-Version
---@return mg.McpMethod?
---@return mg.McpFault?
local function find_handshake(method, header)
  if header and not HANDSHAKE_REVISIONS[header] then
    return unsupported(header, REVISIONS)
  elseif not HANDSHAKE_METHODS[method] then
    -- Not 404, which would tell these clients that their session is lost.
    return fault(200, UNKNOWN_METHOD, "unknown method: " .. method)
  end
  return HANDSHAKE_METHODS[method]
end

---@param id string as JSON
---@return boolean
local function is_id(id)
  return id:sub(1, 1) == '"' or (tonumber(id) or 0.5) % 1 == 0
end

--- A message that needs no response, or is none at all.
---@param req mg.Request
---@param at table
---@param header string?
---@return integer status
---@return string? response
local function acknowledge(req, at, header)
  local id = req:raw(at.id)
  local is_notification = not id and string_at(req, at.method)
  local is_response = not req:raw(at.method) and (req:raw(at.root .. "/result") or req:raw(at.root .. "/error"))
  if string_at(req, at.jsonrpc) ~= "2.0" or not (is_notification or is_response) then
    local message = 'a request needs "jsonrpc":"2.0", a method, and an id that is a string or an integer'
    return refuse(id and is_id(id) and id or nil, fault(400, INVALID_REQUEST, message))
  elseif header and header ~= STATELESS and not HANDSHAKE_REVISIONS[header] then
    return refuse(nil, unsupported(header, REVISIONS))
  end
  return 202
end

---@param server mg.McpServer
---@param req mg.Request
---@param at table
---@param header string? MCP-Protocol-Version
---@return integer status
---@return string? response
local function answer(server, req, at, header)
  local id, method = req:raw(at.id), string_at(req, at.method)
  if not (id and method and is_id(id) and string_at(req, at.jsonrpc) == "2.0") then
    return acknowledge(req, at, header)
  end
  local revision = string_at(req, at.revision)
  local stateless = revision ~= nil or header == STATELESS
  local serve, members, problem
  if stateless and at ~= SINGLE then
    serve, problem = fault(400, INVALID_REQUEST, "only protocol version " .. BATCHING .. " has batches")
  elseif stateless then
    serve, problem = find_stateless(req, method, header, revision)
  else
    serve, problem = find_handshake(method, header)
  end
  if serve then
    members, problem = serve(server, req, at, stateless)
  end
  if problem then
    return refuse(id, nil, problem)
  end
  return 200, '{"jsonrpc":"2.0","id":' .. id .. ',"result":{' .. members .. (stateless and STATELESS_ENDING or "}}")
end

---@param server mg.McpServer
---@param req mg.Request
---@param header string? MCP-Protocol-Version
---@return integer status
---@return string? responses
local function answer_batch(server, req, header)
  if header and header ~= BATCHING then
    return refuse(nil, fault(400, INVALID_REQUEST, "only protocol version " .. BATCHING .. " has batches"))
  elseif req:raw("/" .. MAX_BATCH) then
    return refuse(nil, fault(400, INVALID_REQUEST, "a batch may have at most " .. MAX_BATCH .. " messages"))
  end
  local responses, index = {}, 0
  while req:raw("/" .. index) do
    local _, response = answer(server, req, pointers("/" .. index), header)
    responses[#responses + 1], index = response, index + 1
  end
  if #responses == 0 then
    return 202
  end
  return 200, "[" .. table.concat(responses, ",") .. "]"
end

---@param server mg.McpServer
---@param req mg.Request
---@return integer status
---@return string? body
local function answer_body(server, req)
  local header = req:header "mcp-protocol-version"
  if not req:raw(SINGLE.jsonrpc) then
    local body = req:raw ""
    if not body then
      return refuse(nil, fault(400, PARSE_ERROR, "the body is not JSON"))
    elseif body:find "^%[%s*[^%s%]]" then
      return answer_batch(server, req, header)
    end
  end
  return answer(server, req, SINGLE, header)
end

---@param tool mg.Tool
---@param arguments table
---@return table
local function describe(tool, arguments)
  local call = tool.call
  return {
    name = tool.name,
    description = tool.description,
    inputSchema = arguments,
    outputSchema = call.output.fields and schema.of(call.output),
    annotations = { readOnlyHint = call.readOnly == true, idempotentHint = call.idempotent == true },
  }
end

--- The handler of the endpoint's POST.
---@param publication mg.Publication
---@return function
function mcp.handler(publication)
  local guard, catalog = publication.guard, publication.catalog
  local server = { catalog = catalog, listing = catalog:listing(describe, publication.path), count = publication.count }

  return function(req)
    local from = req:header "origin"
    if from and not origin.is_allowed(from) then
      return wire.reply(refuse(nil, fault(403, INVALID_REQUEST, "this origin is not allowed")))
    end
    local passed, err = guard(req)
    if not passed then
      return nil, err
    end
    local status, body = answer_body(server, req)
    return body and wire.reply(status, body) or reply.respond(status)
  end
end

return mcp
