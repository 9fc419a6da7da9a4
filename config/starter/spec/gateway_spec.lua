local testing = require "moongate.testing"

describe("the gateway", function()
  local gateway
  before_each(function()
    gateway = testing.load "gateway.lua"
    gateway:stub("repository", { status = 200, json = { stargazers_count = 42, language = "C", id = 1 } })
  end)

  it("maps the upstream's reply", function()
    local reply = gateway:request "GET /repositories/acme/rocket"
    assert.are.same({ stars = 42, language = "C" }, reply.json)
    assert.are.equal("https://api.github.com/repos/acme/rocket", gateway:calls("repository")[1].url)
  end)

  it("asks again only after five minutes", function()
    gateway:request "GET /repositories/acme/rocket"
    gateway:request "GET /repositories/acme/rocket"
    assert.are.equal(1, #gateway:calls "repository")
    gateway:advance "5m1s"
    gateway:request "GET /repositories/acme/rocket"
    assert.are.equal(2, #gateway:calls "repository")
  end)

  it("greets", function()
    assert.are.same({ greeting = "Hello, Moon!" }, gateway:request("GET /hello?name=Moon").json)
  end)
end)
