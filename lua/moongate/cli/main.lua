-- The command line. Each command is a module here with a summary, its arguments, and a function that runs it.
local argparse = require "argparse"
local core = require "moongate.core"
local location = require "moongate.config.location"

---@class mg.Command
---@field summary string
---@field arguments fun(parser: table)? adds the command's own arguments
---@field passes_arguments boolean? all but -c and --help are for another program, and arrive as `passed`
---@field run fun(arguments: table): integer? gives the exit status, nil for 0; raises text for a failure

local COMMANDS = { "run", "check", "call", "test", "init", "import", "openapi" }

---@type table<string, mg.Command>
local commands = {}
for _, name in ipairs(COMMANDS) do
  -- A file named init.lua would be its folder's own module.
  commands[name] = require("moongate.cli." .. (name == "init" and "starter" or name))
end

---@param parser table
---@param message string
local function refuse_usage(parser, message)
  io.stderr:write(parser:get_usage(), "\n\nmoongate: ", message, "\n")
  os.exit(2, true)
end

---@param text string
local function finish_with(text)
  print(text)
  os.exit(0, true)
end

---@param parser table
---@param target string where -c goes, which differs before and after the command
local function add_common(parser, target)
  parser.error = refuse_usage
  parser:add_help {
    action = function()
      finish_with(parser:get_help())
    end,
  }
  local config = parser:option("-c --config", "The config file (default: gateway.lua, then config/gateway.lua).")
  config:argname("FILE"):target(target)
end

---@return table
local function build_parser()
  local parser = argparse("moongate", "A gateway that calls HTTP and MCP remotes, and publishes them.")
  parser:command_target "command"
  add_common(parser, "leading_config")
  parser:flag("--version", "Print the version and exit."):action(function()
    finish_with("moongate " .. core.version)
  end)
  for _, name in ipairs(COMMANDS) do
    local command = commands[name]
    local subparser = parser:command(name, command.summary)
    add_common(subparser, "config")
    if command.arguments then
      command.arguments(subparser)
    end
  end
  return parser
end

--- Splits the arguments into ours and those that the command passes on.
---@param argv string[]
---@return string[] own
---@return string[] passed
local function split_arguments(argv)
  local own, passed, command = {}, { [0] = argv[0] }, nil
  for index, word in ipairs(argv) do
    local names_config = argv[index - 1] == "-c" or argv[index - 1] == "--config"
    local is_common = names_config or word == "-c" or word == "-h" or word == "--help" or word:find "^%-%-config%f[=%z]"
    table.insert(command and command.passes_arguments and not is_common and passed or own, word)
    command = command or (not is_common and commands[word])
  end
  return own, passed
end

--- Runs the program, and gives its exit status.
---@param argv string[]
---@return integer
return function(argv)
  local own, passed = split_arguments(argv)
  local arguments = build_parser():parse(own)
  arguments.passed = passed
  location.choose(arguments.config or arguments.leading_config)
  local ok, outcome = pcall(commands[arguments.command].run, arguments)
  if not ok then
    io.stderr:write("moongate: ", tostring(outcome), "\n")
    return 1
  end
  return outcome or 0
end
