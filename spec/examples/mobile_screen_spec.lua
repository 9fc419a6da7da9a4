local start_example = require "spec.support.example"
local testing = require "moongate.testing"

describe("the mobile screen example", function()
  local gateway

  local function home()
    return gateway:request("GET /home?user=bob", { auth = { sub = "ada" } })
  end

  before_each(function()
    gateway = testing.load "config/examples/mobile-screen/gateway.lua"
    gateway:stub("profile", { json = { display_name = "Ada", loyalty = { points = 5 }, risk_score = 0.9 } })
    gateway:stub("orders", { json = { results = { { order_id = 7, shipping = { state = "packed" } } } } })
    gateway:stub("offer", { json = { creative = { headline = "Free delivery" } } })
  end)

  it("joins three replies for the signed-in user, with only the declared fields", function()
    local screen = { profile = { name = "Ada", points = 5 }, orders = { { id = 7, status = "packed" } } }
    screen.offer = "Free delivery"
    assert.same(screen, home().json)
    assert.matches("/users/ada$", gateway:calls("profile")[1].url)
  end)

  it("does without the offer, but not without the orders", function()
    gateway:stub("offer", { fail = "timeout" })
    local reply = home()
    assert.same({ 200, "Ada" }, { reply.status, reply.json.profile.name })
    assert.is_nil(reply.json.offer)
    gateway:stub("orders", { status = 500 })
    assert.equal(502, home().status)
  end)

  it("limits each user to 60 requests a minute", function()
    for _ = 1, 60 do
      assert.equal(200, home().status)
    end
    assert.equal(429, home().status)
    gateway:advance "61s"
    assert.equal(200, home().status)
  end)

  it("runs beside the stand-in", function()
    local live, upstream = start_example "mobile-screen"
    assert.equal(401, live:get("/home").status)
    local reply = live:get("/home", { Authorization = "Bearer " .. upstream:get("/token/ada").body })
    assert.equal("ada", reply.json.profile.name)
    assert.matches('"id":9007199254740993', reply.body, 1, true)
    assert.equal("home", live:get("/openapi.json").json.paths["/home"].get.operationId)
  end)
end)
