-- Every other spec relies on these checks, so each is shown to fail when it should.
local t = require "spec.support"

describe("a gateway under test", function()
  local function stop_after(handler)
    local gateway = t.gateway(('mg.route("GET /", function() %s end)'):format(handler))
    gateway:get "/"
    return function()
      gateway:stop()
    end
  end

  it("fails its spec by logging an error that was not expected", function()
    assert.error_matches(stop_after 'mg.log("error", "surprise")', "unexpected error.*surprise")
  end)

  it("fails its spec by leaking", function()
    local leak = [[local ffi = require "ffi"; ffi.cdef "void *malloc(size_t);"; for _ = 1, 99 do ffi.C.malloc(64) end]]
    assert.error_matches(stop_after(leak), "LeakSanitizer")
  end)
end)

describe("a config that should be refused", function()
  it("fails its spec by loading, or by another message", function()
    assert.error_matches(function()
      t.refuses("", "anything")
    end, "expected the config to be refused")
    assert.error_matches(function()
      t.refuses("mg.server { workerz = 1 }", "something else")
    end, 'expected "something else"')
  end)
end)
