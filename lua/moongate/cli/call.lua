local core = require "moongate.core"
local declared = require "moongate.config.declared"
local explanation = require "moongate.cli.explanation"
local location = require "moongate.config.location"
local mistake = require "moongate.config.mistake"

local json = core.json

--- Text is itself for a string. For another type it is read as JSON, or else left for the call to refuse.
---@param text string
---@param info mg.TypeInfo?
---@return any
local function parse(text, info)
  if info and info.kind == "string" then
    return text
  end
  local value = json.decode(text)
  if value == nil then
    return text
  end
  return value
end

---@param callable mg.Callable
---@param input table from --input
---@param assignments { name: string, text: string }[]
---@return table
local function assemble(callable, input, assignments)
  local lists, given = {}, {}
  for _, assignment in ipairs(assignments) do
    local name, text = assignment.name, assignment.text
    local info = callable.input.fields[name]
    if info and info.kind == "list" and not (text:find "^%[" and json.decode(text)) then
      lists[name] = lists[name] or json.array {}
      table.insert(lists[name], parse(text, info.item))
      input[name] = lists[name]
    elseif given[name] then
      error(("%s is given twice; only the items of a list can be repeated"):format(mistake.show(name)), 0)
    else
      input[name] = parse(text, info)
    end
    given[name] = true
  end
  return input
end

---@param word string
---@return table?
---@return string?
local function read_assignment(word)
  local name, text = word:match "^([^=]+)=(.*)$"
  return name and { name = name, text = text }, ("%s is not field=value"):format(mistake.show(word))
end

---@param text string
---@return table?
---@return string?
local function read_input(text)
  local value, err = json.decode(text)
  if value == nil or not json.encode(value):find "^{" then
    return nil, "--input must be a JSON object" .. (err and ": " .. err or "")
  end
  return value
end

---@type mg.Command
return {
  summary = "Run one remote or operation, and print its output.",
  arguments = function(parser)
    parser:argument("name", "The remote or operation.")
    local fields = parser:argument("fields", "Inputs. Repeat a field to fill a list.")
    fields:args("*"):argname("field=value"):convert(read_assignment)
    parser:option("--input", "The inputs as one object; field=value adds to it."):argname("JSON"):convert(read_input)
    parser:flag("--explain", "Show the request, the reply and where each field came from.")
  end,
  run = function(arguments)
    require("moongate.config.loader").load(location.find())
    local named = declared.named "callable"
    local callable = named[arguments.name]
    if not callable then
      local advice = mistake.suggest(arguments.name, named)
      error(("there is no remote or operation named %s; %s"):format(mistake.show(arguments.name), advice), 0)
    end
    local input = assemble(callable, arguments.input or {}, arguments.fields)
    local events, output, err = core.callable.explain(callable.handle, input)
    if arguments.explain then
      io.stdout:write(explanation.render(json.decode(events)))
    end
    if not output then
      io.stdout:flush()
      local data = err.data ~= nil and " " .. core.json.encode_sorted(err.data) or ""
      error(explanation.printable(("%s error: %s%s"):format(err.kind, err.message, data), true), 0)
    end
    print(output)
  end,
}
