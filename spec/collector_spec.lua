local t = require "spec.support"

describe("a worker that falls idle", function()
  local gateway
  before_each(function()
    gateway = t.gateway [[
      collectgarbage("setpause", 110)
      mg.route("GET /pause", function() return tostring(collectgarbage("setpause", 110)) end)
      -- Leaves plenty of garbage, which Lua's own steps will not come to.
      local function litter(finalizer)
        collectgarbage("setpause", 100000)
        collectgarbage()
        getmetatable(newproxy(true)).__gc = finalizer
        return tostring(#("x"):rep(2 ^ 24))
      end
      mg.route("GET /tidy", function() return litter(function() mg.log("warn", "collected") end) end)
      mg.route("GET /text", function() return litter(function() error "broken finalizer" end) end)
      mg.route("GET /table", function() return litter(function() error {} end) end)
      mg.route("GET /stopped", function()
        litter()
        collectgarbage "stop"
      end)
      mg.route("GET /running", function()
        mg.sleep(0.01) -- the loop is idle meanwhile
        return tostring(collectgarbage "isrunning")
      end)
    ]]
  end)

  it("collects its garbage with no further request", function()
    assert.are.equal(200, gateway:get("/tidy").status)
    gateway:wait_log "collected"
  end)

  it("logs a finalizer's error, and carries on", function()
    for path, message in pairs { ["/text"] = "broken finalizer", ["/table"] = "a finalizer raised an error" } do
      assert.are.equal(200, gateway:get(path).status)
      gateway:wait_log(message)
    end
    assert.are.equal("true", gateway:get("/running").body)
  end)

  it("keeps the operator's own pause, and leaves a stopped collector alone", function()
    assert.are.equal("110", gateway:get("/pause").body)
    gateway:get "/stopped"
    assert.are.equal("false", gateway:get("/running").body)
  end)
end)
