-- A temporary folder, removed when the block that made it ends.
local dir = require "pl.dir"
local path = require "pl.path"
local utils = require "pl.utils"
local uv = require "luv"
local scope = require "spec.support.scope"

---@class spec.Folder
---@field path string
local Folder = {}
Folder.__index = Folder

--- Replaces a file in one step, making its parents.
---@param name string
---@param text string
---@return string path
function Folder:write(name, text)
  local target = self.path .. "/" .. name
  assert(dir.makepath(path.dirname(target)))
  assert(utils.writefile(target .. ".new", text, true))
  assert(os.rename(target .. ".new", target))
  return target
end

---@param name string
---@return string
function Folder:read(name)
  return (assert(utils.readfile(self.path .. "/" .. name, true)))
end

---@param files? table<string, string> name to content
---@return spec.Folder
return function(files)
  local folder = setmetatable({ path = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/moongate-XXXXXX")) }, Folder)
  scope.defer(function()
    assert(dir.rmtree(folder.path))
  end)
  for name, text in pairs(files or {}) do
    folder:write(name, text)
  end
  return folder
end
