local conformance = require "spec.support.conformance"
local t = require "spec.support"

-- The runner is no sanitized program, so the driver alone gets this process's preloaded runtime.
local DRIVER = ("env LD_PRELOAD='%s' ASAN_OPTIONS=detect_leaks=0 luajit '%s/spec/peers/mcp_conformance_driver.lua'")
  :format(os.getenv "LD_PRELOAD" or "", t.root)

describe("the MCP client under the official conformance runner", function()
  for _, case in ipairs {
    { "initialize", "2025-11-25", "1/1" },
    { "tools_call", "2025-11-25", "2/2" },
    -- This one allows a reconnection 200 ms of lateness, which a busy machine can exceed.
    { "sse-retry", "2025-11-25", "3/3", attempts = 3 },
    { "tools_call", "2026-07-28", "2/2" },
    { "request-metadata", "2026-07-28", "5/5" },
    { "http-standard-headers", "2026-07-28", "3/3" },
    { "http-custom-headers", "2026-07-28", "18/18" },
    { "http-invalid-tool-headers", "2026-07-28", "12/12" },
    { "json-schema-ref-no-deref", "2026-07-28", "1/1" },
  } do
    local scenario, version, passed = unpack(case)
    it(("passes %s of %s"):format(scenario, version), function()
      local result
      for _ = 1, case.attempts or 1 do
        result = conformance.client(DRIVER, scenario, version)
        if result.passed == passed then
          break
        end
      end
      assert.equal(passed, result.passed, result.output)
      assert.equal(0, result.status, result.output)
    end)
  end
end)
