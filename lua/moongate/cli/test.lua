---@type mg.Command
return {
  summary = "Run the specs under spec/ with busted; other arguments go to busted.",
  passes_arguments = true,
  run = function(arguments)
    -- Specs find modules as they do under the busted command.
    package.path = "./?.lua;./?/init.lua;" .. package.path
    local found, run_busted = pcall(require, "busted.runner")
    if not found then
      error("`moongate test` needs busted for LuaJIT; on Debian, install lua-busted\n" .. run_busted, 0)
    end
    -- busted itself exits with 1 for wrong usage, as for a failed spec.
    local parser = require "busted.modules.cli" { standalone = false }
    parser:set_name "busted"
    local understood, problem = parser:parse { unpack(arguments.passed) }
    if not understood then
      io.stderr:write("moongate: ", problem, "\n")
      return 2
    end
    rawset(_G, "arg", arguments.passed)
    run_busted { standalone = false }
  end,
}
