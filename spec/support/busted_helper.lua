-- Ties spec.support's clean-up to busted's blocks, and loads it before busted starts to reset modules.
local busted = require "busted"
local scope = require "spec.support.scope"
require "spec.support"

for _, block in ipairs { "file", "describe", "test" } do
  for event, action in pairs { start = scope.open, ["end"] = scope.close } do
    busted.subscribe({ block, event }, function()
      action()
      return nil, true
    end, { priority = 1 })
  end
end
