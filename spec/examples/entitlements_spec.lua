local mg = require "moongate"
local start_example = require "spec.support.example"
local t = require "spec.support"
local testing = require "moongate.testing"

local function webhook(secret, sent_at)
  local body = '{"type":"plan.changed","customer_id":"acme"}'
  local signature = mg.crypto.hex(mg.crypto.hmac("sha256", secret, sent_at .. "." .. body))
  return { body = body, headers = { ["X-Timestamp"] = tostring(sent_at), ["X-Signature"] = signature } }
end

describe("the entitlements example", function()
  local gateway

  local function check(feature)
    return gateway:request("GET /check/" .. feature, { headers = { Authorization = "Bearer s" } })
  end

  before_each(function()
    gateway = testing.load("config/examples/entitlements/gateway.lua", { resources = { webhook = "test" } })
    gateway:stub("session", { json = { customer_id = "acme" } })
    gateway:stub("entitlements", { json = { features = { reports = true, export = false } } })
  end)

  it("answers 204, 403 or 401 from one lookup of each kind", function()
    assert.same({ 204, "acme" }, { check("reports").status, check("reports").headers["X-Customer"] })
    assert.same({ 403, 403 }, { check("export").status, check("unknown").status })
    assert.equal(401, gateway:request("GET /check/reports").status)
    assert.equal(2, #gateway:calls())
  end)

  it("forgets a customer's plan only for a recent webhook with the right signature", function()
    assert.equal(204, check("reports").status)
    gateway:stub("entitlements", { json = { features = { reports = false } } })
    for _, request in ipairs { webhook("wrong", os.time()), webhook("test", os.time() - 600), { body = "{}" } } do
      assert.equal(401, gateway:request("POST /webhooks/billing", request).status)
    end
    assert.equal(204, check("reports").status)
    assert.same({ dropped = 1 }, gateway:request("POST /webhooks/billing", webhook("test", os.time())).json)
    assert.equal(403, check("reports").status)
  end)

  it("carries on while billing is down", function()
    assert.equal(204, check("reports").status)
    gateway:stub("entitlements", { status = 503 })
    gateway:advance "30m"
    assert.equal(204, check("reports").status)
  end)

  it("guards a location of nginx", function()
    local live, upstream = start_example "entitlements"
    local port, file = t.free_port(), assert(io.open "config/examples/entitlements/nginx.conf")
    local ports = { ["8000"] = port, ["8080"] = live.port, ["8081"] = upstream.port }
    local folder = t.folder { ["nginx.conf"] = (file:read("*a"):gsub("%f[%d]80%d%d", ports)) }
    file:close()
    t.spawn({ "nginx", "-p", folder.path, "-e", "stderr", "-c", "nginx.conf" }):wait_port(port)
    local function get(session)
      return t.request("http://127.0.0.1:" .. port, "GET /reports/q1", { headers = { Authorization = session } })
    end

    assert.same({ report = "q1", customer = "acme" }, get("Bearer session-acme").json)
    assert.same({ 403, 401 }, { get("Bearer session-globex").status, get(nil).status })
    upstream:request("PUT /billing/acme", { json = { reports = false } })
    assert.equal(200, get("Bearer session-acme").status)
    live:request("POST /webhooks/billing", webhook("sample-webhook-secret", os.time()))
    assert.equal(403, get("Bearer session-acme").status)
  end)
end)
