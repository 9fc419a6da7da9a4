local dir = require "pl.dir"
local t = require "spec.support"
local uv = require "luv"

describe("the fuzz corpus", function()
  for _, folder in ipairs(dir.getdirectories(uv.cwd() .. "/spec/fuzz/corpus")) do
    local target = folder:match "[^/]+$"

    it("passes every check of the target " .. target, function()
      local files = dir.getfiles(folder)
      assert.is_true(#files > 0)
      local replay = t.run { uv.cwd() .. "/build/sanitize/moongate-fuzz", "--target=" .. target, unpack(files) }
      assert.equal(0, replay.status, replay.stdout .. replay.stderr)
      assert.equal(table.concat(files, "\n") .. "\n", replay.stdout)
    end)
  end
end)
