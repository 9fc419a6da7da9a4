-- The command line. Each command is a module here with a summary, its arguments, and a function that runs it.
local argparse = require "argparse"
local core = require "moongate.core"

---@class mg.Command
---@field summary string
---@field arguments fun(parser: table)? adds the command's own arguments
---@field run fun(arguments: table): integer? gives the exit status, nil for 0; raises text for a failure

local COMMANDS = { "run", "check", "openapi" }
local DEFAULT_CONFIGS = { "gateway.lua", "config/gateway.lua" }

---@return string
local function default_config()
  for _, path in ipairs(DEFAULT_CONFIGS) do
    local file = io.open(path)
    if file then
      file:close()
      return path
    end
  end
  error("found neither gateway.lua nor config/gateway.lua; name a config with -c FILE, or run `moongate init`", 0)
end

---@param parser table
---@param message string
local function refuse_usage(parser, message)
  io.stderr:write(parser:get_usage(), "\n\nmoongate: ", message, "\n")
  os.exit(2, true)
end

---@param parser table
local function add_common(parser)
  parser.error = refuse_usage
  parser:option("-c --config", "The config file (default: gateway.lua, then config/gateway.lua)."):argname "FILE"
end

---@return table
local function build_parser()
  local parser = argparse("moongate", "A gateway that calls HTTP and MCP remotes, and publishes them."):command_target "command"
  add_common(parser)
  parser:flag("--version", "Print the version and exit."):action(function()
    print("moongate " .. core.version)
    os.exit(0, true)
  end)
  for _, name in ipairs(COMMANDS) do
    local command = require("moongate.cli." .. name)
    local subparser = parser:command(name, command.summary)
    add_common(subparser)
    if command.arguments then
      command.arguments(subparser)
    end
  end
  return parser
end

--- Runs the program, and gives its exit status.
---@param argv string[]
---@return integer
return function(argv)
  local arguments = build_parser():parse(argv)
  -- Looked for only by the commands that use it.
  setmetatable(arguments, {
    __index = function(_, key)
      return key == "config" and default_config() or nil
    end,
  })
  local ok, outcome = pcall(require("moongate.cli." .. arguments.command).run, arguments)
  if not ok then
    io.stderr:write("moongate: ", tostring(outcome), "\n")
    return 1
  end
  return outcome or 0
end
