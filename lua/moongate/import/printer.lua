-- Prints drafted remotes as a Lua module.
local code = require "moongate.import.code"
local document = require "moongate.import.document"
local names = require "moongate.import.names"
local new_notation = require "moongate.import.notation"

-- A LuaJIT function holds 65,536 constants, and each takes at least three bytes of code.
local FUNCTION_BYTES = 150000

local HEADING = [[
-- Remotes imported from %s.
-- A call gives only the outputs that are declared here, so delete those that you do not need.
local mg = require "moongate"]]

local OPTIONAL = [[
local function optional(type)
  return mg.field(type, { optional = true })
end]]

---@class mg.Printer
---@field notation mg.Notation
---@field servers table<string, string> the expression for each URL
---@field note mg.Note
---@field credentials table<string, mg.DraftCredential>
local Printer = {}
Printer.__index = Printer

---@param remote mg.Draft
---@return mg.Code
function Printer:client(remote)
  local transport, headers = remote.tool and "mcp" or "http", {}
  for name, value in document.members(remote.header) do
    headers[#headers + 1] = code.entry(name, code.quote(value))
  end
  local server = self.servers[remote.server] or code.quote(remote.server)
  local upstream = code.entries {
    { "method", remote.method and code.quote(remote.method) },
    { "url", remote.path and code.join(server .. " .. ", code.prose(remote.path)) or server },
    { "tool", remote.tool and code.quote(remote.tool) },
    { "header", headers[1] and code.table(headers) },
  }
  return code.table(code.entries { { "transport", code.quote(transport) }, { transport, code.table(upstream) } })
end

---@param remote mg.Draft
---@return mg.Code?
local function request_of(remote)
  local mappings = {}
  for index, mapping in ipairs(remote.request) do
    mappings[index] = code.table(code.entries {
      { "input", mapping.input and code.quote(mapping.input) },
      { "value", mapping.value and "{}" },
      { mapping.target, code.quote(mapping.name) },
    })
  end
  return mappings[1] and code.table(mappings)
end

---@param remote mg.Draft
---@return mg.Code?
local function response_of(remote)
  local mappings = {}
  for index, mapping in ipairs(remote.mappings) do
    mappings[index] = code.table(code.entries {
      { "path", code.quote(mapping.path) },
      { "output", code.quote(mapping.output) },
      { "optional", "true" },
    })
  end
  local source = remote.source and code.quote(remote.source)
  return mappings[1] and code.table(code.entries { { "source", source }, { "mappings", code.table(mappings) } })
end

---@param remote mg.Draft
---@return string
function Printer:remote(remote)
  local credential = remote.credential
  if credential then
    self.credentials[credential.name] = credential
  end
  local entries = code.entries {
    { "description", remote.description and code.prose(remote.description) },
    { "input", next(remote.input) and self.notation:record(remote.input, "Input") },
    { "output", remote.mappings[1] and self.notation:field({ type = remote.output }, remote.name .. " reply", "") },
    { "client", self:client(remote) },
    { "credential", credential and code.index("credentials", credential.name) },
    { "request", request_of(remote) },
    { "response", response_of(remote) },
  }
  entries[#entries + 1] = remote.remark and "-- " .. remote.remark
  local call = code.join(("mg.remote(%s, "):format(code.quote(remote.name)), code.table(entries, true), ")")
  return code.assign(code.index("remotes", remote.name), call)
end

--- They are comments, since a config whose secret is missing fails its check.
---@return string?
function Printer:credential_table()
  local lines = {}
  for name, credential in document.members(self.credentials) do
    local variable = names.words(name:gsub("(%l)(%u)", "%1_%2"):gsub("[\128-\255]", "_"), "SECRET"):upper()
    local value = ('{ resource = "env:%s", %s = %s }'):format(variable, credential.target, code.quote(credential.place))
    lines[#lines + 1] = ("-- %s holds %s."):format(variable, code.quote(credential.holds):sub(2, -2))
    lines[#lines + 1] = ("-- %s = %s,"):format(code.key(name), value)
    self.note(name, "is not sent yet: put %s in %s, and uncomment it in `credentials`", credential.holds, variable)
  end
  return lines[1] and code.assign("local credentials", code.table(lines, true))
end

--- The statements as they are or, if they are too many for one function, in several.
---@param statements string[]
---@return string
local function fit(statements)
  local groups, bytes = { {} }, 0
  for _, statement in ipairs(statements) do
    if bytes > 0 and bytes + #statement > FUNCTION_BYTES then
      groups[#groups + 1], bytes = {}, 0
    end
    table.insert(groups[#groups], statement)
    bytes = bytes + #statement
  end
  if #groups == 1 then
    return table.concat(statements, "\n\n")
  end
  local parts = { "-- In parts, since one Lua function can hold only so much.\nlocal function part(run)\n  run()\nend" }
  for _, group in ipairs(groups) do
    parts[#parts + 1] = ("part(function()\n%s\nend)"):format((table.concat(group, "\n\n"):gsub("[^\n]+", "  %0")))
  end
  return table.concat(parts, "\n\n")
end

--- The URL that most remotes start with.
---@param remotes mg.Draft[]
---@return string
local function main_server(remotes)
  local counts, most = {}, remotes[1].server
  for _, remote in ipairs(remotes) do
    counts[remote.server] = (counts[remote.server] or 0) + 1
    most = counts[remote.server] > counts[most] and remote.server or most
  end
  return most
end

---@param title string
---@param remotes mg.Draft[] at least one
---@param note mg.Note
---@return string
return function(title, remotes, note)
  local notation, server, declarations = new_notation(remotes), main_server(remotes), {}
  local printer = { notation = notation, servers = { [server] = "server" }, note = note, credentials = {} }
  setmetatable(printer, Printer)
  for index, remote in ipairs(remotes) do
    declarations[index] = printer:remote(remote)
  end
  local statements = notation.definitions
  local sections = { HEADING:format(code.quote(title)), "local server = " .. code.quote(server) }
  sections[#sections + 1] = printer:credential_table()
  sections[#sections + 1] = notation.uses_optional and OPTIONAL or nil
  sections[#sections + 1] = statements[1] and "local types, remotes = {}, {}" or "local remotes = {}"
  sections[#sections + 1] = fit(table.move(declarations, 1, #declarations, #statements + 1, statements))
  return table.concat(sections, "\n\n") .. "\n\nreturn remotes\n"
end
