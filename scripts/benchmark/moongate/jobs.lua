-- Three jobs on large documents, each through every interface. Plain luajit loads this file too.
local mg = require "moongate"
local profile = require "profile"

mg.server { listen = "127.0.0.1:0", accessLog = false }

local by_name = { input = { document = "string" }, request = { { input = "document", path = "document" } } }

local jobs = {
  pick = profile.declare("pick", by_name),
  whole = profile.declare("whole", {
    input = by_name.input,
    request = by_name.request,
    output = { data = "any" },
    response = { mappings = { { path = "", output = "data" } } },
  }),
  upload = profile.declare("upload", {
    input = { data = "any" },
    client = profile.client("POST", "/sink"),
    request = { { input = "data", body = "" } },
  }),
}

local tools = {}
for name, job in pairs(jobs) do
  table.insert(tools, job)
  mg.route("POST /call/" .. name, { call = job })
  mg.route("POST /lua/" .. name, function(req)
    return job(assert(req:json()))
  end)
end
mg.publish { mcp = "/mcp", toolbridge = "/bridge", auth = false, maxCallsPerSession = 1e9, tools = tools }

return jobs
