local t = require "spec.support"

describe("moongate init", function()
  it("writes a config that loads and a spec that passes, into a folder that it makes", function()
    local folder = t.folder()
    assert.are.equal(0, t.moongate({ "init", "new/project" }, { cwd = folder.path }).status)
    local project = { cwd = folder.path .. "/new/project" }
    assert.are.equal(0, t.moongate({ "check" }, project).status)
    local run = t.moongate({ "test" }, project)
    assert.matches("3 successes / 0 failures / 0 errors", run.stdout)
    assert.are.equal(0, run.status, run.stderr)
  end)

  it("overwrites nothing", function()
    local folder = t.folder { ["gateway.lua"] = "-- mine", [".moongate/moongate/init.lua"] = "-- mine too" }
    local run = t.moongate({ "init" }, { cwd = folder.path })
    assert.matches("kept  gateway.lua\n.*wrote spec/gateway_spec.lua", run.stdout)
    assert.are.equal("-- mine", folder:read "gateway.lua")
    assert.are.equal("-- mine too", folder:read ".moongate/moongate/init.lua")
  end)

  it("says which file it cannot write", function()
    local run = t.moongate({ "init", "file/project" }, { cwd = t.folder({ file = "" }).path })
    assert.are.equal(1, run.status)
    assert.matches("cannot write file/project/", run.stderr)
  end)
end)
