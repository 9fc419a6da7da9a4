local conformance = require "spec.support.conformance"
local t = require "spec.support"

local HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"

describe("the MCP conformance runner", function()
  local url

  setup(function()
    url = t.gateway([[
      local tools = { mg.operation("test_error_handling", { run = function() return mg.fail(400, "It failed.") end }) }
      for name in ("test_simple_text test_logging_tool test_streaming_elicitation"):gmatch "%S+" do
        tools[#tools + 1] = mg.operation(name, { run = function() return { text = "It worked." } end })
      end
      mg.publish { mcp = "/mcp", auth = false, tools = tools }
    ]]).url .. "/mcp"
  end)

  for _, case in ipairs {
    { "server-initialize", HANDSHAKE, "2/2" },
    { "ping", HANDSHAKE, "2/2" },
    { "tools-list", HANDSHAKE, "3/3" },
    { "tools-list", STATELESS, "4/4" },
    { "tools-call-simple-text", HANDSHAKE, "2/2" },
    { "tools-call-simple-text", STATELESS, "2/2" },
    { "tools-call-error", HANDSHAKE, "2/2" },
    { "tools-call-error", STATELESS, "2/2" },
    { "dns-rebinding-protection", HANDSHAKE, "2/2" },
    { "dns-rebinding-protection", STATELESS, "2/2" },
    { "http-header-validation", STATELESS, "14/14" },
    { "server-sse-multiple-streams", STATELESS, "1/1" },
  } do
    local scenario, version, passed = unpack(case)
    it(("passes %s under %s"):format(scenario, version), function()
      local run = conformance.server(url, scenario, version)
      assert.same({ passed, 0 }, { run.passed, run.status }, run.output)
    end)
  end

  -- These also ask for what a server of tools alone does not have: prompts, resources, and needs of the client.
  for scenario, case in pairs {
    ["server-stateless"] = {
      passed = "23/25",
      "sep-2575-server-rejects-undeclared-capability",
      "sep-2575-missing-capability-http-400",
    },
    caching = {
      passed = "4/7",
      "sep-2549-prompts-list-caching-hints",
      "sep-2549-resources-list-caching-hints",
      "sep-2549-resources-templates-list-caching-hints",
    },
  } do
    it("passes the checks of " .. scenario .. " that concern tools", function()
      local item = "\n  - " .. scenario .. ":"
      local folder = t.folder { ["expected.yaml"] = "server:" .. item .. table.concat(case, item) }
      local run = conformance.server(url, scenario, STATELESS, "--expected-failures", folder.path .. "/expected.yaml")
      assert.same({ case.passed, 0 }, { run.passed, run.status }, run.output)
    end)
  end
end)
