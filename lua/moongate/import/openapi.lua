-- The operations of an OpenAPI 3.0 or 3.1 document, as remotes.
local converter = require "moongate.import.converter"
local document = require "moongate.import.document"
local draft = require "moongate.import.draft"
local fill_reply = require "moongate.import.reply"
local names = require "moongate.import.names"
local request = require "moongate.import.request"
local shapes = require "moongate.declaration.shapes"

---@class mg.OpenApiEntry
---@field name? string
---@field path string
---@field method string
---@field item table
---@field operation table

local METHODS = { "get", "post", "put", "patch", "delete", "head", "options", "trace" }
local SENDABLE = { get = true, post = true, put = true, patch = true, delete = true }
local NO_SERVER = "https://server.invalid"

---@param path string
---@return table
local function read(path)
  local root = document.object(document.read(path)) or {}
  local version = root.openapi or root.swagger
  if not version then
    error(('%s is no OpenAPI document: it has no "openapi" key'):format(path), 0)
  elseif not (tostring(version) .. ".0"):find "^3%.[01]%f[%D]" then
    error(("%s is OpenAPI %s; convert it to 3.0 or 3.1"):format(path, tostring(version)), 0)
  end
  return root
end

--- Operation ids are given out first, so that no name made from a path takes one.
---@param entries mg.OpenApiEntry[]
---@param note mg.Note
local function name_entries(entries, note)
  local taken = {}
  for _, entry in ipairs(entries) do
    local id = entry.operation.operationId
    if names.is_valid(id) and not taken[id] then
      entry.name = names.claim(taken, id)
    end
  end
  for _, entry in ipairs(entries) do
    if not entry.name then
      local id = document.text(entry.operation.operationId)
      entry.name = names.claim(taken, names.words(id or entry.method .. entry.path, entry.method))
      if id then
        local reason = taken[id] and "is used twice" or "has a control character"
        note(entry.name, "is the name of %s %s: its operation id %s", entry.method:upper(), entry.path, reason)
      end
    end
  end
end

---@param root table
---@param note mg.Note
---@return mg.OpenApiEntry[]
local function list_entries(root, note)
  local entries = {}
  for path, given in document.members(root.paths) do
    local item, problem = document.follow(root, given)
    if not path:find "^x%-" then
      for _, method in ipairs(item and METHODS or {}) do
        local operation = item and document.object(item[method])
        entries[#entries + 1] = operation and { path = path, method = method, item = item, operation = operation }
      end
      if problem then
        note(path, "is skipped: %s", problem)
      end
    end
  end
  for name in document.members(root.webhooks) do
    note(name, "is skipped: a webhook is received, with mg.route, and not called")
  end
  name_entries(entries, note)
  return entries
end

--- The first absolute URL, or else the first, with its variables at their defaults.
---@param servers any
---@return string?
local function pick_server(servers)
  local first
  for _, server in document.items(servers) do
    local url = document.text((document.object(server) or {}).url)
    url = url
      and url:gsub("{([^{}]*)}", function(name)
        local default = (document.object((document.object(server.variables) or {})[name]) or {}).default
        return (type(default) == "string" or type(default) == "number") and default
      end)
    url = url and url:gsub("^//", "https://")
    if url and url:lower():find "^https?://[^{}]+$" then
      return url
    end
    first = first or url
  end
  return first
end

--- `--server` replaces the document's server, but keeps the path of a relative one unless it has a path itself.
---@param url string
---@param chosen string?
---@param note mg.Note
---@return string
local function base_url(url, chosen, note)
  local is_relative = not url:find "[:{]" and not url:find "^[%w-]+%.[%w-]"
  local suffix = is_relative and url:gsub("^%.?/?", "/") or ""
  if chosen then
    url = chosen:find "://[^/]*/." and chosen or chosen:gsub("/$", "") .. suffix
  elseif not pcall(shapes.url, request.escape(url), "") then
    note("the server", "is %s for now: %q is no absolute URL; give one with --server", NO_SERVER, url)
    url = NO_SERVER .. suffix
  end
  return request.escape(url):match "^.*[^/]"
end

---@param name string
---@param scheme table
---@return mg.DraftCredential?
local function credential_for(name, scheme)
  local place, key = scheme["in"], scheme.name
  if scheme.type == "apiKey" and names.is_valid(key) then
    if place == "cookie" then
      return { name = name, target = "header", place = "Cookie", holds = key .. "=KEY" }
    end
    return { name = name, target = place == "query" and place or "header", place = key, holds = "the key" }
  elseif scheme.type == "http" or scheme.type == "oauth2" or scheme.type == "openIdConnect" then
    local word = (document.text(scheme.scheme) or "bearer"):lower():gsub("^%l", string.upper)
    local holds = word == "Basic" and "Basic BASE64(USER:PASSWORD)" or word .. " TOKEN"
    return { name = name, target = "header", place = "Authorization", holds = holds }
  end
end

--- Meets the simplest of the operation's requirements.
---@param remote mg.Draft
---@param requirements any
---@param root table
local function add_credential(remote, requirements, root)
  local schemes, simplest = document.object((document.object(root.components) or {}).securitySchemes) or {}, nil
  for _, requirement in document.items(requirements) do
    local needed = {}
    for name in document.members(requirement) do
      needed[#needed + 1] = name
    end
    simplest = #needed > 0 and (not simplest or #needed < #simplest) and needed or simplest
  end
  for _, name in ipairs(simplest or {}) do
    local credential = credential_for(name, document.follow(root, schemes[name]) or {})
    if not credential then
      remote.note(name, "is left out: this security scheme is no header or query key; for a certificate, set tls")
    elseif remote.credential then
      remote.note(name, "is left out where it goes with %s: a remote has one credential", remote.credential.name)
    end
    remote.credential = remote.credential or credential
  end
end

---@param operation table
---@return string?
local function describe(operation)
  local summary, description = document.text(operation.summary), document.text(operation.description)
  if summary and description and description:sub(1, #summary) ~= summary then
    return summary .. "\n\n" .. description
  end
  return description or summary
end

---@param path string
---@param options { server: string? }
---@param note mg.Note
---@return mg.ImportSource
return function(path, options, note)
  local root = read(path)
  local inputs, outputs = converter(root, "input", note), converter(root, "output", note)
  return {
    title = document.text((document.object(root.info) or {}).title) or path:match "[^/]*$",
    entries = list_entries(root, note),
    fill = function(remote, entry)
      local operation = entry.operation
      if not SENDABLE[entry.method] then
        draft.skip("a remote cannot send %s", entry.method:upper())
      elseif not entry.path:find "^/[^#]*$" then
        draft.skip("its path must start with / and hold no #")
      end
      local url = pick_server(operation.servers) or pick_server(entry.item.servers) or pick_server(root.servers)
      remote.server = base_url(url or "", options.server, note)
      remote.method, remote.description = entry.method:upper(), describe(operation)
      add_credential(remote, operation.security or root.security, root)
      request.fill(remote, entry, inputs)
      fill_reply(remote, operation.responses, outputs)
    end,
  }
end
