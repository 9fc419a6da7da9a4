local location = require "moongate.config.location"

---@type mg.Command
return {
  summary = "Print the OpenAPI document of the config's routes.",
  run = function()
    require("moongate.config.loader").load(location.find())
    print(require("moongate.openapi").document())
  end,
}
