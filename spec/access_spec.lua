local t = require "spec.support"

local function bearer(token)
  return { Authorization = "Bearer " .. token }
end

local function assert_unauthorized(reply)
  assert.equal(401, reply.status, reply.body)
  assert.equal("auth", reply.json.kind)
  assert.truthy(reply.headers["www-authenticate"])
end

describe("auth as a function", function()
  local gateway

  setup(function()
    gateway = t.gateway(
      [[
      local outcomes = {
        identity = function() return { user = "ada" } end,
        active = function() return { user = "ada", active = true } end,
        nothing = function() end,
        ["false"] = function() return false end,
        ["true"] = function() return true end,
        text = function() return "ada" end,
        number = function() return 1 end,
        null = function() return mg.json.null end,
        list = function() return mg.json.array {} end,
        inactive = function() return { user = "ada", active = false } end,
        inactive_text = function() return { user = "ada", active = "false" } end,
        inactive_zero = function() return { user = "ada", active = 0 } end,
        respond = function() return mg.respond(200, { user = "ada" }) end,
        forward = function(req) return mg.forward(req, "http://127.0.0.1:1/") end,
        excuse = function() return nil, "secret reason" end,
        fail = function() return mg.fail(402, "Pay first.") end,
        fail401 = function() return mg.fail(401, "Sign in.") end,
        bare = function() return (select(2, mg.fail(402, "Pay first."))) end,
        both = function() return { user = "ada" }, select(2, mg.fail(402, "Pay first.")) end,
        raise = function() error "broken check" end,
      }
      local function auth(req) return outcomes[req.params.outcome](req) end
      mg.route("GET /as/{outcome}", { auth = auth, handler = function(req) return req.auth end })

      local verdicts = { ["true"] = true, ["false"] = false, text = "yes", table = {} }
      mg.route("GET /allow/{verdict}", {
        auth = function(req) return { verdict = req.params.verdict } end,
        allow = function(identity) return verdicts[identity.verdict] end,
        handler = function() return "in" end,
      })
    ]],
      { errors = { "broken check" } }
    )
  end)

  it("makes the table that it returns req.auth", function()
    assert.same({ user = "ada" }, gateway:get("/as/identity").json)
    assert.equal(200, gateway:get("/as/active").status)
  end)

  local REFUSED = "nothing false true text number null list inactive respond forward excuse fail401"
    .. " inactive_text inactive_zero"
  for outcome in REFUSED:gmatch "%S+" do
    it("refuses with 401 and a challenge after: " .. outcome, function()
      local reply = gateway:get("/as/" .. outcome)
      assert.equal(401, reply.status)
      assert.equal("Bearer", reply.headers["www-authenticate"])
      assert.is_nil(reply.body:find "secret reason")
    end)
  end

  it("refuses with its err, however that is returned", function()
    for _, outcome in ipairs { "fail", "bare", "both" } do
      local reply = gateway:get("/as/" .. outcome)
      assert.same({ 402, "Pay first." }, { reply.status, reply.json.detail })
    end
  end)

  it("refuses when it raises", function()
    assert.equal(500, gateway:get("/as/raise").status)
  end)

  it("admits a caller only when allow returns true itself", function()
    assert.equal("in", gateway:get("/allow/true").body)
    for _, verdict in ipairs { "false", "text", "table", "nothing" } do
      assert.equal(403, gateway:get("/allow/" .. verdict).status)
    end
  end)
end)

describe("auth as a call", function()
  local upstream, gateway

  setup(function()
    upstream = t.upstream()
    gateway = t.gateway(
      [[
      mg.cache("users", {})
      local function lookup(name, accept)
        return mg.remote(name, {
          input = { token = "string" },
          output = { tenant = "string?", active = "boolean?" },
          client = { transport = "http", http = { method = "GET", url = os.getenv "UP" .. "/me" } },
          request = { { input = "token", header = "Authorization" } },
          response = { accept = accept, mappings = {
            { path = "/tenant", output = "tenant", optional = true },
            { path = "/active", output = "active", optional = true },
          } },
          cache = { name = "users", ttl = "1m" },
        })
      end
      local echo = mg.operation("echo", {
        input = { tenant = "string", note = "string?" }, run = function(input) return input end,
      })
      local bind = { token = "header.Authorization" }
      local auth = { call = lookup "me", bind = bind }
      mg.route("GET /echo", { auth = auth, call = echo, bind = { tenant = "auth.tenant" } })
      mg.route("POST /echo", { auth = auth, call = echo, bind = { tenant = "auth.tenant" } })
      mg.route("GET /lenient", { auth = { call = lookup("lenient", { 404 }), bind = bind }, handler = function() end })

      local role = mg.field("string", { default = "user" })
      local function known(input) return input.token == "Bearer known" and { tenant = "acme" } or nil end
      for name, call in pairs {
        untyped = mg.operation("untyped", { run = known }),
        typed = mg.operation("typed", { output = { tenant = "string?", role = role }, run = known }),
        remote = mg.remote("defaulted", {
          output = { tenant = "string?", role = role },
          request = { { input = "token", header = "Authorization" } },
          client = { transport = "http", http = { method = "GET", url = os.getenv "UP" .. "/me" } },
          response = { accept = { 404 }, mappings = { { path = "/tenant", output = "tenant", optional = true } } },
        }),
      } do
        mg.route("GET /by/" .. name, { auth = { call = call, bind = bind }, handler = function() end })
      end
    ]],
      { env = { UP = upstream.url }, errors = { '"kind":"status"' } }
    )
  end)

  it("takes the output as the identity, and asks once for each credential", function()
    upstream:on("/me", { json = { tenant = "acme" } }, { json = { tenant = "globex" } })
    assert.equal("acme", gateway:get("/echo", bearer "a").json.tenant)
    assert.equal("globex", gateway:get("/echo", bearer "b").json.tenant)
    assert.same({ tenant = "acme", note = "hi" }, gateway:post("/echo", { note = "hi" }, bearer "a").json)
    assert.equal(2, upstream:count "/me")
  end)

  it("answers 401 for a missing input, without asking", function()
    upstream:on("/me", { json = { tenant = "acme" } })
    assert_unauthorized(gateway:get "/echo?token=x")
    assert_unauthorized(gateway:get "/by/remote")
    assert.equal(0, upstream:count "/me")
  end)

  it("answers 401 when the upstream says 401, 403 or 404", function()
    for _, status in ipairs { 401, 403, 404 } do
      upstream:on("/me", { status = status })
      assert_unauthorized(gateway:get("/echo", bearer "unknown"))
    end
  end)

  it("does not take an accepted 404 for an identity", function()
    upstream:on("/me", { status = 404 })
    assert_unauthorized(gateway:get("/lenient", bearer "unknown"))
  end)

  it("takes neither an operation that returns nothing, nor defaults alone, for an identity", function()
    upstream:on("/me", { status = 404 }, { json = { tenant = "acme" } })
    for _, path in ipairs { "/by/untyped", "/by/typed", "/by/remote" } do
      assert_unauthorized(gateway:get(path, bearer "unknown"))
      assert.equal(204, gateway:get(path, bearer "known").status)
    end
  end)

  it("refuses at load a remote whose refusals look like its successes", function()
    t.refuses(
      [[mg.route("GET /", { handler = print, auth = { call = mg.remote("me", {
        client = { transport = "http", http = { method = "GET", url = "http://localhost/me" } },
        response = { accept = { 404 } },
      }) } })]],
      { "auth.call", "would admit anyone" }
    )
  end)

  it("answers 401 for an identity that is not active", function()
    upstream:on("/me", { json = { tenant = "acme", active = false } })
    assert_unauthorized(gateway:get("/echo", bearer "revoked"))
  end)

  it("answers 502 for any other status", function()
    for _, status in ipairs { 400, 429, 500 } do
      upstream:on("/me", { status = status })
      assert.equal(502, gateway:get("/echo", bearer "unlucky").status)
    end
  end)

  it("answers 403 when the identity lacks a bound value", function()
    upstream:on("/me", { json = { active = true } })
    assert.equal(403, gateway:get("/echo?tenant=acme", bearer "homeless").status)
  end)
end)

describe("mg.auth.apiKey", function()
  local KEYS = '\239\187\191{"key-a": {"tenant": "acme", "roles": ["reader"]},\r\n'
    .. '"off": {"active": false}, "odd": "acme", "": {"tenant": "nobody"}}\r\n'
  local gateway

  setup(function()
    gateway = t.gateway(
      [[
      mg.resources { dir = "secrets" }
      local function show(req) return req.auth end
      local by_bearer = mg.auth.apiKey { resource = "keys" }
      mg.route("GET /bearer", { auth = by_bearer, handler = show })
      mg.route("GET /header", { auth = mg.auth.apiKey { resource = "keys", header = "X-Api-Key" }, handler = show })
      mg.route("GET /other", { auth = mg.auth.apiKey { resource = "other" }, handler = show })
      mg.route("GET /spoil", { auth = by_bearer, handler = function(req)
        req.auth.tenant, req.auth.roles[1] = "spoiled", "admin"
      end })
    ]],
      { files = { ["secrets/keys"] = KEYS, ["secrets/other"] = '{"old": {}}' }, errors = { '"kind":"credential"' } }
    )
  end)

  it("takes the bearer token as the key", function()
    assert.equal("acme", gateway:get("/bearer", bearer "key-a").json.tenant)
    assert.equal("acme", gateway:get("/bearer", { Authorization = "bearer  key-a" }).json.tenant)
    assert_unauthorized(gateway:get("/bearer", { Authorization = "key-a" }))
    assert_unauthorized(gateway:get("/bearer", { ["X-Api-Key"] = "key-a" }))
  end)

  it("takes the key from `header` alone when that is given", function()
    assert.equal("acme", gateway:get("/header", { ["x-api-key"] = "key-a" }).json.tenant)
    local reply = gateway:get("/header", bearer "key-a")
    assert.same({ 401, 'ApiKey header="X-Api-Key"' }, { reply.status, reply.headers["www-authenticate"] })
  end)

  it("refuses a key that is unknown, partial, empty, inactive or without an identity", function()
    for _, key in ipairs { "key-b", "key-", "key-aa", "KEY-A", "", "off", "odd" } do
      assert_unauthorized(gateway:get("/header", { ["X-Api-Key"] = key }))
    end
  end)

  it("keeps one request's changes to its identity from the next", function()
    assert.equal(204, gateway:get("/spoil", bearer "key-a").status)
    assert.same({ tenant = "acme", roles = { "reader" } }, gateway:get("/bearer", bearer "key-a").json)
  end)

  it("follows a replaced file, and refuses everyone while it is broken", function()
    local function await(key, status)
      t.eventually(function()
        return gateway:get("/other", bearer(key)).status == status
      end, "status " .. status)
    end
    await("old", 200)
    gateway.folder:write("secrets/other", '{"new-secret-key": {}}')
    await("new-secret-key", 200)
    assert_unauthorized(gateway:get("/other", bearer "old"))
    gateway.folder:write("secrets/other", '{"new-secret-key": {},}')
    await("new-secret-key", 500)
    gateway:wait_log "must be a JSON object from key to identity"
    assert.is_nil(gateway:stderr():find "new%-secret%-key")
  end)
end)

describe("limit", function()
  local CONFIG = [[
    local function ok() return "ok" end
    local function auth(req)
      local user = req:header "X-User"
      return user and { user = user ~= "anonymous" and { ids = { user } } or nil }
    end
    local function limited(pattern, rate, by, with_auth, per)
      mg.route(pattern, { handler = ok, auth = with_auth, limit = { rate = rate, per = per or "1h", by = by } })
    end
    limited("GET /exact", 20)
    limited("GET /brief", 1, nil, nil, "300ms")
    limited("GET /kept", 1)
    limited("GET /guessing", 2, nil, auth)
    limited("GET /user", 1, "auth.user.ids[0]", auth)
    limited("GET /shared", 1, { value = "all" }, auth)
    limited("GET /header", 1, "header.X-Team")
    limited("GET /query", 1, "query.team")
    limited("GET /path/{team}", 1, "path.team")
    limited("POST /body", 1, "body.team.id")
  ]]
  local gateway

  local function statuses(target, ...)
    local list = {}
    for index, headers in ipairs { ... } do
      list[index] = gateway:get(target, headers).status
    end
    return list
  end

  setup(function()
    gateway = t.gateway(CONFIG, { workers = 2 })
  end)

  it("admits exactly its rate across workers, and answers the rest 429 with Retry-After", function()
    local admitted = 0
    for _, reply in ipairs(t.replies(gateway:start_many(100, "GET /exact"))) do
      if reply.status == 200 then
        admitted = admitted + 1
      else
        assert.same({ 429, "limit" }, { reply.status, reply.json.kind })
        local seconds = tonumber(reply.headers["retry-after"]:match "^%d+$")
        assert.is_true(seconds >= 1 and seconds <= 3600)
      end
    end
    assert.equal(20, admitted)
  end)

  it("admits again once the period has passed", function()
    for _, status in ipairs { 429, 200 } do
      t.eventually(function()
        return gateway:get("/brief").status == status
      end, "status " .. status)
    end
  end)

  it("counts failed sign-ins when it is by address", function()
    assert.same({ 401, 401, 429 }, statuses("/guessing", {}, {}, { ["X-User"] = "ada" }))
  end)

  it("counts each identity apart, and refuses one that lacks the value", function()
    local ada, bob = { ["X-User"] = "ada" }, { ["X-User"] = "bob" }
    assert.same({ 200, 429, 200, 403 }, statuses("/user", ada, ada, bob, { ["X-User"] = "anonymous" }))
  end)

  it("does not let strangers spend a limit that is not by address", function()
    assert.same({ 401, 401, 200, 429 }, statuses("/shared", {}, {}, { ["X-User"] = "ada" }, { ["X-User"] = "bob" }))
  end)

  it("counts all who leave the value out together", function()
    local red = { ["X-Team"] = "red" }
    assert.same({ 200, 429, 200, 429 }, statuses("/header", red, red, {}, {}))
  end)

  it("counts by the query, the path or the body", function()
    for _, case in ipairs { { "red", 200 }, { "blue", 200 }, { "red", 429 } } do
      local team, status = unpack(case)
      assert.equal(status, gateway:get("/query?team=" .. team).status)
      assert.equal(status, gateway:get("/path/" .. team).status)
      assert.equal(status, gateway:post("/body", { team = { id = team } }).status)
    end
  end)

  it("keeps its counts through a reload", function()
    assert.equal(200, gateway:get("/kept").status)
    assert.is_true(gateway:reload())
    assert.equal(429, gateway:get("/kept").status)
  end)
end)

describe("a mistake in access options", function()
  local CASES = {
    ['auth = "jwt"'] = "auth: must be a function of the request",
    ["auth = me"] = "{ call = ..., bind = ... }",
    ["auth = { cal = me }"] = 'did you mean "call"',
    ['auth = { call = me, bind = { token = "auth.sub" } }'] = "auth.bind.token: needs an identity",
    ["allow = function() return true end"] = "allow: needs an identity",
    ["auth = { call = me }, allow = true"] = "allow: must be a function",
    ['limit = { rate = 0, per = "1m" }'] = "limit.rate: must be a whole number",
    ["limit = { rate = 1 }"] = "limit.per: is required",
    ['limit = { rate = 1, per = "1m", by = "auth.sub" }'] = "limit.by: needs an identity",
    ['limit = { rate = 1, per = "1m", by = "path.id" }'] = "limit.by: the path has no placeholder {id}",
    ['limit = { rate = 1, per = "1m", store = "fleet" }'] = "limit.store",
    ['auth = mg.auth.apiKey { resource = "keys" }'] = "mg.resources",
  }
  for options, message in pairs(CASES) do
    it("is refused at load: " .. options, function()
      local config = 'local me = mg.operation("me", { input = { token = "string" }, run = print })\n'
      t.refuses(config .. 'mg.route("GET /", { handler = print, ' .. options .. " })", { "gateway.lua:2", message })
    end)
  end
end)
