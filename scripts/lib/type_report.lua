-- Usage: luajit type_report.lua REPORT FILE...
-- Prints what lua-language-server's report holds on those files, and fails if that is anything. A line that ends in
-- "-- caught: CODE" is the reverse: it must have a problem with that code.
local report = require("cjson").decode(assert(io.open(arg[1])):read "*a")

local clean = true
local function complain(file, line, message, code)
  print(("%s:%d: %s [%s]"):format(file, line, message, code))
  clean = false
end

for _, file in ipairs { select(2, ...) } do
  local expected, caught, count = {}, {}, 0
  for text in io.lines(file) do
    count = count + 1
    expected[count] = text:match "%-%- caught: (%S+)$"
  end
  for uri, problems in pairs(report) do
    for _, problem in ipairs(uri:sub(-#file - 1) == "/" .. file and problems or {}) do
      local line = problem.range.start.line + 1
      if expected[line] == problem.code then
        caught[line] = true
      else
        complain(file, line, problem.message, problem.code)
      end
    end
  end
  for line, code in pairs(expected) do
    if not caught[line] then
      complain(file, line, "this mistake is no longer caught", code)
    end
  end
end
os.exit(clean)
