-- The official MCP conformance runner, one scenario at a time.
local uv = require "luv"
local new_folder = require "spec.support.folder"
local process = require "spec.support.process"

local conformance = {}

local PEERS = uv.cwd() .. "/spec/peers/"

---@class spec.Conformance
---@field passed string? such as "3/3". Assert on this: a scenario that does not apply exits with 0 and checks nothing.
---@field warnings integer?
---@field status integer
---@field output string

---@param arguments string[]
---@param env? table<string, string>
---@return spec.Conformance
local function run(arguments, env)
  local runner = PEERS .. "node_modules/@modelcontextprotocol/conformance/dist/index.js"
  local command = { "node", "--import", PEERS .. "conformance_preload.mjs", runner, unpack(arguments) }
  local result = process.run(command, { cwd = new_folder().path, env = env })
  local output = result.stdout .. result.stderr
  return {
    passed = output:match "Passed: (%d+/%d+)",
    warnings = tonumber(output:match "Passed: [^\n]-(%d+) warnings"),
    status = result.status,
    output = output,
  }
end

--- Checks the server at `url`. Further arguments go to the runner, such as "--expected-failures", FILE.
---@param url string
---@param scenario string
---@param version string
---@param ... string
---@return spec.Conformance
function conformance.server(url, scenario, version, ...)
  return run { "server", "--url", url, "--scenario", scenario, "--spec-version", version, ... }
end

--- Checks a client: a shell command, to which the runner appends its mock server's URL.
---@param command string
---@param scenario string
---@param version string
---@param env? table<string, string>
---@return spec.Conformance
function conformance.client(command, scenario, version, env)
  return run({ "client", "--command", command, "--scenario", scenario, "--spec-version", version }, env)
end

return conformance
