---@type mg.Command
return {
  summary = "Print the OpenAPI document of the config's routes.",
  run = function(arguments)
    require("moongate.config.loader").load(arguments.config)
    print(require("moongate.openapi").document())
  end,
}
