-- The client that the MCP conformance runner starts: it lists the tools at the given URL, and calls those that the
-- scenario is about.
local cjson = require "cjson"
local core = require "moongate.core"
local mg = require "moongate"

local url = arg[1]
local context = cjson.decode(os.getenv "MCP_CONFORMANCE_CONTEXT" or "{}")
local ARGUMENTS = { add_numbers = { a = 2, b = 3 }, valid_tool = { region = "north" } }
local ONLY_LISTED = { lookup_user = true }

local function call(number, tool, arguments)
  local request = mg.json.array {}
  for name in pairs(arguments) do
    table.insert(request, { input = name, argument = name })
  end
  local remote = mg.remote("call" .. number, {
    client = { transport = "mcp", mcp = { url = url, tool = tool } },
    request = request,
  })
  assert(remote(arguments))
end

local tools = assert(core.mcp.list_tools { url = url })
for number, wanted in ipairs(context.toolCalls or tools) do
  if not ONLY_LISTED[wanted.name] then
    call(number, wanted.name, wanted.arguments or ARGUMENTS[wanted.name] or {})
  end
end
