-- Turns a description of an API into the text of a Lua module that declares its remotes.
local draft = require "moongate.import.draft"
local mistake = require "moongate.config.mistake"
local print_module = require "moongate.import.printer"

---@class mg.ImportSource
---@field title string
---@field entries table[] each has a `name`
---@field fill fun(remote: mg.Draft, entry: table)

local SOURCES = { openapi = require "moongate.import.openapi", mcp = require "moongate.import.mcp" }

---@param entries table[]
---@param only string[] all if empty
---@return table[]
local function pick(entries, only)
  local known, wanted, picked = {}, {}, {}
  for _, entry in ipairs(entries) do
    known[entry.name] = true
  end
  for _, name in ipairs(only) do
    if not known[name] then
      error(("--only: nothing is named %s; %s"):format(mistake.show(name), mistake.suggest(name, known)), 0)
    end
    wanted[name] = true
  end
  for _, entry in ipairs(entries) do
    picked[#picked + 1] = (#only == 0 or wanted[entry.name]) and entry or nil
  end
  return picked
end

--- Raises text if the description cannot be read.
---@param kind "openapi"|"mcp"
---@param location string a file or a URL
---@param options { only: string[], server: string?, header: table[] }
---@param tell fun(message: string) hears, once each, of what could not be expressed
---@return string
return function(kind, location, options, tell)
  local told, remotes = {}, {}
  local function note(where, message, ...)
    local text = where .. ": " .. message:format(...)
    if not told[text] then
      told[text] = true
      tell(text)
    end
  end
  local source = SOURCES[kind](location, options, note)
  for _, entry in ipairs(pick(source.entries, options.only)) do
    remotes[#remotes + 1] = draft.make(entry.name, note, function(remote)
      source.fill(remote, entry)
    end)
  end
  if #remotes == 0 then
    note(source.title, "has no %s that can be imported", kind == "mcp" and "tool" or "operation")
    return "return {}\n"
  end
  local text = print_module(source.title, remotes, note)
  local compiled, problem = load(text, "=the module")
  if not compiled then
    error(("a type is too large for Lua (%s); leave its remotes out with --only"):format(problem), 0)
  end
  return text
end
