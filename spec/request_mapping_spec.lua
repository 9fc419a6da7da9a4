local calls = require "spec.support.calls"
local d = require "spec.support.declarations"
local mg = require "moongate"
local t = require "spec.support"

local null, array, integer = mg.json.null, mg.json.array, mg.json.integer

describe("a remote's request", function()
  local up

  setup(function()
    up = t.upstream()
    mg.cache("requests", {})
  end)

  local function remote(line, request, input, more)
    return d.remote(line:gsub(" ", " " .. up.url), { request = request, input = input }, more)
  end

  local function sent(call, input)
    assert(call(input))
    return up:last()
  end

  local function refused(call, input)
    up:clear()
    local err = calls.fails("input", call(input))
    assert.equal(0, up:count())
    return err
  end

  it("takes values from deep in the input, and constants", function()
    local call = remote("GET /{kind}", {
      { input = "Scope.Items[1].ID", query = "id" },
      { input = "Scope.Items[5].ID", query = "absent" },
      { input = "Scope.Items.ID", query = "neither" },
      { value = "things", path = "kind" },
      { value = false, query = "all" },
      { value = 2, header = "X-Version" },
    })
    local request = sent(call, { Scope = { Items = { { ID = 1 }, { ID = 2 } } } })
    assert.same({ "/things?id=2&all=false", "2" }, { request.url, request.headers["x-version"] })
  end)

  it("has, with no declared input, the fields that it names and no others", function()
    local call = remote("GET /{id}", { { input = "id", path = "id" }, { input = "q", query = "q" } })
    assert.equal("/true", sent(call, { id = true }).url)
    assert.equal("other", refused(call, { id = 1, other = 1 }).field)
  end)

  it("encodes a path value as one segment", function()
    local call = remote("GET /files/{name}/{name}.txt", { { input = "name", path = "name" } })
    for value, segment in pairs {
      ["2026/q1"] = "2026%2Fq1",
      ["50%"] = "50%25",
      ["a%2Fb"] = "a%252Fb",
      ["a b?c#d"] = "a%20b%3Fc%23d",
      ["é"] = "%C3%A9",
      ["..."] = "...",
    } do
      assert.equal(("/files/%s/%s.txt"):format(segment, segment), sent(call, { name = value }).url)
    end
  end)

  it("refuses a path value that is absent, empty, a dot segment or no scalar", function()
    local call = remote("GET /files/{name}", { { input = "file.name", path = "name" } }, { file = "any" })
    for _, name in ipairs { null, "", ".", "..", { "a" }, {} } do
      assert.equal("file.name", refused(call, { file = { name = name } }).field)
    end
  end)

  it("writes a space in a query as %20, and a plus as %2B", function()
    local call = remote("GET /", { { input = "filter", query = "$filter" }, { input = "phone", query = "phone" } })
    local request = sent(call, { filter = "city eq Oslo", phone = "+4712&a=b" })
    assert.equal("/?%24filter=city%20eq%20Oslo&phone=%2B4712%26a%3Db", request.url)
  end)

  it("adds to the URL's own query, and repeats the key for a list", function()
    local call = remote("GET /find?v=1", { { input = "tags", query = "tag" } })
    assert.equal("/find?v=1&tag=red&tag=2&tag=red", sent(call, { tags = { "red", 2, null, "red" } }).url)
    assert.equal("/find?v=1&tag=", sent(call, { tags = "" }).url)
    assert.equal("/find?v=1", sent(call, { tags = {} }).url)
    assert.equal("tags", refused(call, { tags = { { "red" } } }).field)
    assert.equal("tags", refused(call, { tags = { a = 1 } }).field)
  end)

  it("keeps every digit of a long integer, wherever it goes", function()
    local call = remote("PUT /{id}", {
      { input = "id", path = "id" },
      { input = "id", query = "id" },
      { input = "id", header = "X-Id" },
      { input = "id", body = "/id" },
    }, { id = "integer" })
    local id = "9007199254740993"
    local request = sent(call, { id = integer(id) })
    assert.equal(("/%s?id=%s"):format(id, id), request.url)
    assert.same({ id, '{"id":' .. id .. "}" }, { request.headers["x-id"], request.body })
  end)

  it("refuses a line break or NUL in a header, sends nothing and does not show the value", function()
    local call = remote("GET /", { { input = "q", query = "q" }, { input = "token", header = "X-Token" } })
    for _, token in ipairs { "hidden\r", "hidden\nX-Other: 1", "hidden\0", { "hidden" } } do
      local err = refused(call, { q = 1, token = token })
      assert.equal("token", err.field)
      assert.is_nil(err.message:find "hidden")
    end
  end)

  it("leaves out the target of an absent value, but sends an empty one", function()
    local call = remote("POST /", {
      { input = "a", header = "X-A" },
      { input = "a", query = "a" },
      { input = "a", body = "/outer/a" },
    })
    local absent, empty = sent(call, { a = null }), sent(call, { a = "" })
    assert.same({ "/", "{}" }, { absent.url, absent.body, absent.headers["x-a"] })
    assert.same({ "/?a=", '{"outer":{"a":""}}', "" }, { empty.url, empty.body, empty.headers["x-a"] })
  end)

  it("builds a body from pointers, creating the parents", function()
    local call = remote("PATCH /", {
      { input = "name", body = "/user/name" },
      { input = "tags", body = "/user/tags" },
      { input = "extra", body = "/a~1b/0" },
      { value = null, body = "/cleared" },
      { value = array {}, body = "/none" },
    }, { name = "string", tags = { "string" }, extra = "any" })
    local request = sent(call, { name = 'A "q"\n', tags = {}, extra = { kept = null, empty = {} } })
    local expected = '{"a/b":{"0":{"empty":{},"kept":null}},"cleared":null,"none":[],'
      .. '"user":{"name":"A \\"q\\"\\n","tags":[]}}'
    assert.equal(expected, d.sorted(mg.json.decode(request.body)))
    assert.equal("application/json", request.headers["content-type"])
  end)

  it('sends one value as the whole body for the pointer "", and no body if it is absent', function()
    local call = remote("POST /", { { input = "all", body = "" } })
    assert.equal("[1,2]", sent(call, { all = { 1, 2 } }).body)
    local request = sent(call, {})
    assert.same({ "" }, { request.body, request.headers["content-type"] })
  end)

  it("escapes a form body, and gives it the form content type", function()
    local call = remote("POST /", {
      { input = "scope", form = "scope" },
      { input = "secret", form = "client secret" },
      { value = { 1, 2 }, form = "n" },
    })
    local request = sent(call, { scope = "read write", secret = "a&b=c+d" })
    assert.equal("scope=read%20write&client%20secret=a%26b%3Dc%2Bd&n=1&n=2", request.body)
    assert.equal("application/x-www-form-urlencoded", request.headers["content-type"])
  end)

  it("sends the default Accept and Content-Type only where the declaration sets none", function()
    local request = { { value = 1, body = "/a" }, { input = "accept", header = "accept" } }
    local call = remote("POST /", request, nil, { header = { ["content-type"] = "application/vnd.a+json" } })
    local headers = sent(call, { accept = "text/x-a" }).headers
    assert.same({ "text/x-a", "application/vnd.a+json" }, { headers.accept, headers["content-type"] })
    assert.equal("application/json", sent(call, {}).headers.accept)
  end)

  describe("as a cache key", function()
    local function fetches(request, inputs)
      local call = d.remote("POST " .. up.url .. "/" .. calls.name(), {
        request = request,
        cache = { name = "requests", ttl = "1h" },
      })
      up:clear()
      for _, input in ipairs(inputs) do
        assert(call(input))
      end
      return up:count()
    end

    it("is the same whatever the order of a table's keys", function()
      local forwards, backwards = {}, {}
      for index = 1, 50 do
        forwards["k" .. index], backwards["k" .. 51 - index] = index, 51 - index
      end
      assert.equal(1, fetches({ { input = "a", body = "" } }, { { a = forwards }, { a = backwards } }))
    end)

    it("differs for any two requests that differ", function()
      local values = { null, "", "1", 1, "true", true, "null", array {}, {}, "[]", { "1" }, { 1 }, { a = null } }
      local inputs = {}
      for index, value in ipairs(values) do
        inputs[index] = { a = value }
      end
      assert.equal(#values, fetches({ { input = "a", body = "/a" } }, inputs))
      inputs = {
        { a = "ab", b = "c" },
        { a = "a", b = "bc" },
        { a = { "a", "b" }, b = "c" },
        { a = "a", b = { "b", "c" } },
        { a = "a" },
        { b = "a" },
        { a = "a", b = "" },
      }
      assert.equal(#inputs, fetches({ { input = "a", query = "a" }, { input = "b", query = "b" } }, inputs))
      inputs = { {}, { a = "" }, { a = integer "9007199254740992" }, { a = integer "9007199254740993" } }
      assert.equal(#inputs, fetches({ { input = "a", header = "X-A" } }, inputs))
    end)
  end)
end)
