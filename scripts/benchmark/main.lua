-- Runs the chosen cases of cases.lua, and prints a line for each.
local argparse = require "argparse"
local tablex = require "pl.tablex"
local scope = require "spec.support.scope"
local servers = require "scripts.benchmark.servers"

local function count(text)
  return text:find "^[1-9]%d*$" and tonumber(text) or nil
end

local parser = argparse("scripts/bench", "Compares CPU time per request, in alternating rounds on this machine.")
parser:argument("names", 'Groups, cases such as "hit" or "access/jwt", the start of such a name, "memory", or "all".')
  :args "*"
parser:option("-r --rounds", "Rounds of each case (5, or the group's own number).", nil, count)
parser:option("-s --seconds", "Seconds of each side of a round (3, or the group's own number).", nil, count)
parser:flag("-l --list", "List the groups and their cases.")
parser:epilog "With no names it runs workloads and memory. The exit status is 1 if a round had an error."
local options = parser:parse()

local IDLE_MEGABYTES = 25
local ROW = "  %-28s %12s %12s %9s  %-16s %s"

local function median(values)
  table.sort(values)
  return (values[math.ceil(#values / 2)] + values[math.floor(#values / 2) + 1]) / 2
end

local function row(...)
  print((ROW:format(...):gsub("%s+$", "")))
end

local function verdict(target, met)
  return target .. (met and "" or "  MISSED")
end

--- Runs `action` and ends what it started. A failure is printed, and gives false.
local function attempt(name, action)
  scope.open()
  local ok, failure = pcall(action)
  local closed, closing_failure = pcall(scope.close)
  if not (ok and closed) then
    print(("  %s FAILED: %s"):format(name, ok and closing_failure or failure))
  end
  return ok and closed
end

---@return number ratio
local function run_case(group, case)
  local measure_subject, ours = case[2]()
  local measure_baseline, theirs = case[3]()
  assert(case.differs or tablex.deepcompare(ours, theirs), "the two sides give different JSON")

  local seconds, subject, baseline, ratios = options.seconds or group.seconds or 3, {}, {}, {}
  for round = 1, options.rounds or group.rounds or 5 do
    subject[round] = measure_subject(seconds)
    baseline[round] = measure_baseline(seconds)
    ratios[round] = case.faster and baseline[round] / subject[round] or subject[round] / baseline[round]
  end

  local ratio, extra = median(ratios), median(subject) - median(baseline)
  local target = case.faster and verdict(("at least %gx"):format(case.faster), ratio >= case.faster)
    or case.within and verdict(("at most %gx"):format(case.within), ratio <= case.within)
    or case.extra and verdict(("at most +%g us"):format(case.extra), extra <= case.extra)
  row(case[1], ("%.2f"):format(median(subject)), ("%.2f"):format(median(baseline)), ("%.2fx"):format(ratio),
    ("%.2f to %.2f"):format(ratios[1], ratios[#ratios]), target or "")
  return ratio
end

local function run_group(group, cases)
  print(("\n%s: %s"):format(group.name, group.about))
  row("", "subject, us", "baseline, us", cases[1].faster and "speed" or "cost", "rounds", "target")
  local all_ran, product = true, 1
  for _, case in ipairs(cases) do
    all_ran = attempt(case[1], function()
      product = product * run_case(group, case)
    end) and all_ran
    assert(servers.origin:running(), "the origin has ended") -- as it does on Ctrl-C
  end
  if group.mean and all_ran and #cases == #group.cases then
    local mean = product ^ (1 / #cases)
    local target = verdict(("at least %gx"):format(group.mean), mean >= group.mean)
    row("geometric mean", "", "", ("%.2fx"):format(mean), "", target)
  end
  return all_ran
end

local function report_memory()
  local megabytes = servers.start({ config = "workloads", workers = 2 }):memory() / 1e6
  local target = verdict(("under %d MB"):format(IDLE_MEGABYTES), megabytes < IDLE_MEGABYTES)
  print(("\nmemory: %.1f MB resident when idle, with 2 workers; target %s"):format(megabytes, target))
end

--- A bare case name such as "hit" is one of the first group's.
local function select_cases(groups, names)
  local selected, used = {}, { memory = true }
  for index, group in ipairs(groups) do
    selected[group] = tablex.filter(group.cases, function(case)
      local chosen = false
      for _, name in ipairs(names) do
        local by_start = name:find "/" and (group.name .. "/" .. case[1]):sub(1, #name) == name
        if name == "all" or name == group.name or by_start or index == 1 and name == case[1] then
          chosen, used[name] = true, true
        end
      end
      return chosen
    end)
  end
  for _, name in ipairs(names) do
    if not used[name] then
      scope.close()
      parser:error(("nothing is called %q; see --list"):format(name))
    end
  end
  return selected
end

local function list(groups)
  for _, group in ipairs(groups) do
    print(("%s: %s"):format(group.name, group.about))
    for _, case in ipairs(group.cases) do
      print(("  %s/%s"):format(group.name, case[1]))
    end
  end
end

local all_ran = true

local function main()
  local groups = require "scripts.benchmark.cases"
  if options.list then
    return list(groups)
  end
  local names = #options.names > 0 and options.names or { "workloads", "memory" }
  local selected = select_cases(groups, names)
  servers.prepare()
  for _, group in ipairs(groups) do
    all_ran = (#selected[group] == 0 or run_group(group, selected[group])) and all_ran
  end
  if tablex.find(names, "memory") or tablex.find(names, "all") then
    report_memory()
  end
end

io.stdout:setvbuf "line"
os.exit(attempt("scripts/bench", main) and all_ran)
