local t = require "spec.support"

describe("moongate call", function()
  local upstream
  setup(function()
    upstream = t.upstream()
  end)

  local function call(...)
    return t.moongate({ "call", ... }, {
      env = { UP = upstream.url, KEY = "marked-key" },
      config = [[
        local search = mg.remote("search", {
          input = {
            q = "string", limit = "integer?", token = "string?", tags = mg.field({ "string" }, { optional = true }),
          },
          output = { total = "number", first = "string" },
          client = { transport = "http", http = { method = "POST", url = os.getenv "UP" .. "/search" } },
          credential = { resource = "env:KEY", query = "key" },
          request = {
            { input = "q", body = "/q" }, { input = "limit", body = "/limit" }, { input = "tags", body = "/tags" },
            { input = "token", header = "X-Token" },
          },
          response = { mappings = { { path = "/count", output = "total" }, { path = "/hits/0", output = "first" } } },
        })
        mg.operation("wrapped", { run = function(input) return search(input) end })
      ]],
    })
  end

  before_each(function()
    upstream:on("/search", { body = '{"count":1.50,"hits":["a"]}' })
  end)

  it("prints the output exactly", function()
    local run = call("search", "q=x")
    assert.are.equal(0, run.status, run.stderr)
    assert.matches('^{.*"total":1.50.*}\n$', run.stdout)
  end)

  it("refuses a repeated field that is no list, and does not drop one of its values", function()
    assert.matches('"q" is given twice', call("search", "q=a", "q=b").stderr)
    assert.are.equal(0, upstream:count "/search")
  end)

  it("reads each field as its declared type, on top of --input", function()
    call("search", "--input", '{"q":"old","limit":1}', "q=007", "limit=9007199254740993", "tags=1", "tags=b=c")
    assert.are.equal('{"limit":9007199254740993,"q":"007","tags":["1","b=c"]}', upstream:last("/search").body)
    call("search", "q=", 'tags=["a"]')
    assert.are.equal('{"q":"","tags":["a"]}', upstream:last("/search").body)
  end)

  it("exits with 1 for a failed call or an unknown name, and with 2 for wrong usage", function()
    local refused = call("search", "q=x", "limit=many")
    assert.are.same({ 1, "" }, { refused.status, refused.stdout })
    assert.matches("input error: .*limit", refused.stderr)
    assert.matches('did you mean "search"', call("serch").stderr)
    assert.are.equal(2, call("search", "q").status)
    assert.are.equal(2, call("search", "--input", "[1]").status)
    assert.are.equal(0, upstream:count "/search")
  end)

  it("explains the request, the reply and each mapping, with secrets masked", function()
    for _, name in ipairs { "search", "wrapped" } do
      local run = call(name, "q=x", "token=marked-token", "--explain")
      assert.matches("POST " .. upstream.url .. "/search?key=", run.stdout, 1, true)
      assert.matches('X%-Token: .*{"q":"x"}.*200 after [%d.]+ ms', run.stdout)
      assert.matches('/hits/0 +first +"a"\n', run.stdout)
      assert.not_matches("marked", run.stdout .. run.stderr)
    end
  end)

  it("points at the mapping that failed", function()
    upstream:on("/search", { body = '{"count":"many\\u001b[2J\194\155","hits":["a"]}' })
    local run = call("search", "q=x", "--explain")
    assert.are.equal(1, run.status)
    assert.matches('/count +total +"many[^\n]*<%-%- this mapping failed', run.stdout)
    assert.not_matches("[\27\155]", run.stdout)
    assert.matches("mapping error", run.stderr)
  end)
end)
