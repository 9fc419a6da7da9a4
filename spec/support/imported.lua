-- What `moongate import` printed, as a config to check and to call through.
local assert = require "luassert"
local cjson = require "cjson"
local t = require "spec.support"

---@class spec.Imported
---@field code string
---@field notes string
local Imported = {}
Imported.__index = Imported

---@param ... string the arguments of `moongate call`
---@return { status: integer, stdout: string, stderr: string }
function Imported:try(...)
  return t.moongate({ "call", "-c", "api.lua", ... }, { files = { ["api.lua"] = self.code } })
end

--- The output of a call that must succeed.
---@param ... string
---@return table
function Imported:call(...)
  local run = self:try(...)
  assert.equal(0, run.status, run.stderr)
  return cjson.decode(run.stdout)
end

--- Asserts that exactly one line of standard error holds the text.
---@param text string
function Imported:noted(text)
  assert.equal(1, select(2, self.notes:gsub(text:gsub("%p", "%%%0"), "")), text .. " in:\n" .. self.notes)
end

--- Runs `moongate import`, and asserts that it succeeds and that its output passes `moongate check`.
---@param arguments string[]
---@param files? table<string, string>
---@return spec.Imported
return function(arguments, files)
  local run = t.moongate({ "import", unpack(arguments) }, { files = files })
  assert.equal(0, run.status, run.stderr)
  local check = t.moongate({ "check", "-c", "api.lua" }, { files = { ["api.lua"] = run.stdout } })
  assert.equal(0, check.status, check.stderr)
  return setmetatable({ code = run.stdout, notes = run.stderr }, Imported)
end
