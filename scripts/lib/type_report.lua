-- Usage: luajit type_report.lua REPORT FILE...
-- Prints what lua-language-server's report holds on those files, and fails if that is anything.
local report = require("cjson").decode(assert(io.open(arg[1])):read "*a")

local clean = true
for _, file in ipairs { select(2, ...) } do
  for uri, problems in pairs(report) do
    if uri:sub(-#file - 1) == "/" .. file then
      for _, problem in ipairs(problems) do
        print(("%s:%d: %s [%s]"):format(file, problem.range.start.line + 1, problem.message, problem.code))
        clean = false
      end
    end
  end
end
os.exit(clean)
