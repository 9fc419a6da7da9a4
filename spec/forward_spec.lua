local t = require "spec.support"

local CONFIG = [[
  local UP = os.getenv "UP"
  mg.server {
    idleTimeout = os.getenv "IDLE", timeout = os.getenv "TIMEOUT", drainTimeout = os.getenv "DRAIN",
    maxResponseBytes = 1000, trustedProxies = os.getenv "TRUSTED" and { os.getenv "TRUSTED" },
  }
  mg.resources { dir = "secrets" }
  mg.oauth2("token", { url = UP .. "/token", clientId = "gateway", resource = "key" })
  for _, method in ipairs { "GET", "POST", "PUT", "DELETE" } do
    mg.route(method .. " /to/{path...}", function(req) return mg.forward(req, UP .. "/{path...}") end)
  end
  mg.route("GET /one/{name}", function(req) return mg.forward(req, UP .. "/files/{name}.json?v=1") end)
  mg.route("GET /joined/{path...}", function(req) return mg.forward(req, UP .. req.path) end)
  mg.route("GET /changed/{path...}", function(req)
    req.params.path, req.params.id = "a b/c", 7
    return mg.forward(req, UP .. "/{id}/{path...}")
  end)
  mg.route("GET /with", function(req)
    return mg.forward(req, req:header "url" or UP .. "/with", mg.json.decode(req:header "options" or "{}"))
  end)
]]

local function start(up, env, options)
  env.UP, options = up.url, options or {}
  options.env, options.files, options.errors = env, { ["secrets/key"] = "s3cret&more\n" }, { "forward" }
  return t.gateway(CONFIG, options)
end

local function await_abandoned(up, route)
  t.eventually(function()
    return up:last(route).abandoned
  end, "the upstream's request to be dropped")
end

describe("mg.forward", function()
  local gw, up
  setup(function()
    up = t.upstream()
    gw = start(up, {})
  end)

  local function with(options, headers, query)
    headers = headers or {}
    headers.Options = options
    return gw:get("/with" .. (query or ""), headers)
  end

  it("passes on the method, the query, the headers and the body", function()
    local body = ("\0\255 "):rep(100000)
    gw:request("PUT /to/a?x=1&x=%2B+", { body = body, headers = { ["X-A"] = { "1", "2" }, ["X-Empty"] = "" } })
    local sent = up:last()
    assert.same({ "PUT", "/a?x=1&x=%2B+" }, { sent.method, sent.url })
    assert.same({ "1, 2", "" }, { sent.headers["x-a"], sent.headers["x-empty"] })
    assert.is_true(body == sent.body)
  end)

  it("frames a chunked body anew", function()
    local head = "POST /to/a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    local sent = gw:connect():send(head .. "1\r\na\r\n1\r\nb\r\n0\r\n\r\n"):reply().json
    assert.same({ "ab", "2" }, { sent.body, sent.headers["content-length"] })
  end)

  it("drops hop-by-hop headers, credentials and forged origins, and says who is asking", function()
    local reply = gw:get("/to/a", {
      Host = "front.example",
      Connection = { "X-Hop, keep-alive", "x-other" },
      ["X-Hop"] = "1",
      ["X-Other"] = "1",
      ["Keep-Alive"] = "timeout=5",
      TE = "trailers",
      Upgrade = "websocket",
      ["Proxy-Authorization"] = "private",
      Authorization = "private",
      Cookie = "private",
      Forwarded = "for=192.0.2.1",
      ["X-Forwarded-For"] = "192.0.2.1",
      ["X-Forwarded-Proto"] = "https",
      traceparent = "nonsense",
    })
    assert.same({
      host = "127.0.0.1:" .. up.port,
      ["x-forwarded-for"] = "127.0.0.1",
      ["x-forwarded-host"] = "front.example",
      ["x-forwarded-proto"] = "http",
      ["x-request-id"] = reply.headers["x-request-id"],
    }, reply.json.headers)
  end)

  it("passes on what a trusted proxy says of the client, less the hops that the client made up", function()
    local sent = start(up, { TRUSTED = "127.0.0.0/8" }):get("/to/a", {
      ["X-Forwarded-For"] = "198.51.100.9, 192.0.2.1",
      ["X-Forwarded-Host"] = "front.example",
      ["X-Forwarded-Proto"] = "https",
    }).json.headers
    assert.same(
      { "192.0.2.1", "front.example", "https" },
      { sent["x-forwarded-for"], sent["x-forwarded-host"], sent["x-forwarded-proto"] }
    )
  end)

  it("passes on a valid traceparent", function()
    local traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    assert.equal(traceparent, gw:get("/to/a", { traceparent = traceparent }).json.headers.traceparent)
  end)

  it("passes on what `keep` lists", function()
    local sent = with('{"keep":["authorization","Host"]}', { Authorization = "a", Cookie = "c", Host = "h" }).json
    assert.same({ "a", "h" }, { sent.headers.authorization, sent.headers.host, sent.headers.cookie })
  end)

  it("lets the client neither replace nor remove a `header` or a `credential`", function()
    local options = '{"header":{"X-User":"ada"},"credential":{"resource":"key","header":"X-Key"}}'
    local sent = with(options, { ["x-user"] = "eve", ["x-key"] = "mine", Connection = "X-User, X-Key" }).json
    assert.same({ "ada", "s3cret&more" }, { sent.headers["x-user"], sent.headers["x-key"] })
    sent = with('{"credential":{"resource":"key","query":"key"}}', {}, "?key=mine&a=1&%6Bey").json
    assert.equal("a=1&key=s3cret%26more", sent.query)
  end)

  it("renews a refused OAuth token once, and passes on a 401 that persists", function()
    local function token(value)
      return { json = { access_token = value, token_type = "Bearer", expires_in = 3600 } }
    end
    local options = '{"credential":{"resource":"token","header":"Authorization"}}'
    up:on("/token", token "a", token "b", token "c"):on("/with", { status = 401, body = "no" }, { echo = true })
    assert.equal("Bearer b", with(options).json.headers.authorization)
    assert.same({ 2, 2 }, { up:count "/token", up:count "/with" })
    up:on("/with", { status = 401, body = "no" })
    for _ = 1, 3 do
      local reply = with(options)
      assert.same({ 401, "no" }, { reply.status, reply.body })
    end
    assert.same({ 3, 4 }, { up:count "/token", up:count "/with" })
    up:on("/with", { echo = true })
  end)

  it("sends nothing when the credential is missing", function()
    up:clear()
    gw:allow_errors '"kind":"credential"'
    local reply = with '{"credential":{"resource":"absent","header":"X-Key"}}'
    assert.same({ 500, "credential", 0 }, { reply.status, reply.json.kind, up:count() })
  end)

  it("keeps secrets and the upstream's address out of a failure", function()
    local url = ("http://127.0.0.1:%d/down"):format(t.free_port())
    local reply = with('{"credential":{"resource":"key","query":"key"}}', { Url = url })
    assert.same({ 502, "transport" }, { reply.status, reply.json.kind })
    assert.not_matches("127.0.0.1", reply.body)
    gw:wait_log("forwarding GET " .. url)
    assert.not_matches("s3cret", gw:stderr())
  end)

  it("fills placeholders so that the upstream sees the same values", function()
    for path, url in pairs {
      ["/one/2026%2Fq1?a=b"] = "/files/2026%2Fq1.json?v=1&a=b",
      ["/one/a%252Fb%3F%23"] = "/files/a%252Fb%3F%23.json?v=1",
      ["/to/a%2Fb/50%25//c%20d/"] = "/a%2Fb/50%25//c%20d/",
      ["/to/"] = "/",
      ["/to/..a/b.."] = "/..a/b..",
      ["/changed/x"] = "/7/a%20b/c",
    } do
      assert.equal(url, gw:get(path).json.url)
    end
  end)

  it("refuses dot segments, however they are written", function()
    up:clear()
    local paths = { "/to/..", "/to/a/./b", "/to/%2e%2E/a", "/to/..%5Ca", "/to/..;/a", "/one/..%2Fa", "/joined/../a" }
    for _, path in ipairs(paths) do
      assert.same({ path, 400 }, { path, gw:get(path).status })
    end
    assert.equal(0, up:count())
  end)

  it("returns any status with its headers and body, less the hop-by-hop ones", function()
    up:on("/odd", {
      raw = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 302 Found\r\nLocation: /a\r\nSet-Cookie: a=1\r\n"
        .. "Set-Cookie: b=2\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n"
        .. "X-Request-Id: theirs\r\nDate: then\r\nContent-Length: 2\r\n\r\nhi",
    })
    local reply = gw:get("/to/odd", { ["X-Request-Id"] = "ours" })
    assert.matches("^[^,]+, [^,]+GMT$", reply.headers.date)
    reply.headers.date = nil
    assert.same({ 302, "hi" }, { reply.status, reply.body })
    assert.same(
      { location = "/a", ["set-cookie"] = "a=1, b=2", ["content-length"] = "2", ["x-request-id"] = "ours" },
      reply.headers
    )
  end)

  it("leaves a compressed reply as it is", function()
    up:on("/zip", { body = "hello", gzip = true })
    local reply = gw:get("/to/zip", { ["Accept-Encoding"] = "gzip" })
    assert.same({ "gzip", "\31\139" }, { reply.headers["content-encoding"], reply.body:sub(1, 2) })
  end)

  it("keeps the connection in step after HEAD, 204 and replies past maxResponseBytes", function()
    up:on("/big", { body = ("x"):rep(1000), times = 300 }):on("/none", { status = 204 })
    local c = gw:connect()
    assert.equal("300000", c:request("HEAD /to/big").headers["content-length"])
    assert.equal(204, c:request("DELETE /to/none").status)
    c:start("GET /to/big"):start "GET /to/a"
    assert.same({ 300000, "/a" }, { #c:reply().body, c:reply().json.url })
  end)

  it("delivers each server-sent event as it is sent", function()
    local events = { "data: 1\n\n", "data: 2\n\n", "data: 3\n\n" }
    up:on("/events", { chunks = events, step = true, headers = { ["Content-Type"] = "text/event-stream" } })
    local c = gw:start "GET /to/events"
    assert.equal("text/event-stream", c:head().headers["content-type"])
    for _, event in ipairs(events) do
      assert.equal(event, c:chunk())
      up:release "/events"
    end
    assert.is_nil(c:chunk())
  end)

  it("streams to an HTTP/1.0 client until the close", function()
    up:on("/parts", { chunks = { "a", "b" } })
    local reply = gw:connect():send("GET /to/parts HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"):reply()
    assert.same({ "ab", "close" }, { reply.body, reply.headers.connection, reply.headers["transfer-encoding"] })
  end)

  it("streams on to a client that has closed its sending half", function()
    up:on("/parts", { chunks = { "a", "b" }, step = true })
    local c = gw:start "GET /to/parts"
    c:head()
    assert.equal("a", c:chunk())
    c.socket:shutdown "send"
    gw:get "/to/a"
    up:release "/parts"
    assert.same({ "b" }, { c:chunk(), c:chunk() })
  end)

  it("drops the upstream's stream when the client leaves, whatever the method", function()
    for _, method in ipairs { "GET", "POST" } do
      up:on("/open", { chunks = { "a" }, open = true })
      local c = gw:start(method .. " /to/open")
      c:head()
      c:chunk()
      c:close()
      await_abandoned(up, "/open")
    end
  end)

  it("lets a POST reach its reply when the client leaves first", function()
    up:on("/late", { chunks = { "a" }, open = true, hold = true })
    local c = gw:start "POST /to/late"
    up:arrived(1, "/late")
    c:reset()
    gw:get "/to/a"
    assert.is_false(up:last("/late").abandoned)
    up:release "/late"
    await_abandoned(up, "/late")
  end)

  it("shows the client that a reply was cut short", function()
    up:on("/cut", { raw = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n" })
    local c = gw:start "GET /to/cut"
    c:head()
    assert.equal("1\r\na\r\n", c:rest())
    up:on("/cut", { raw = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab" })
    c = gw:start "GET /to/cut"
    assert.same({ "5", "ab" }, { c:head().headers["content-length"], c:rest() })
  end)

  it("sends a POST at most once when a reused connection dies", function()
    up:on("/book", { body = "ok" }, { close = true }, { body = "again" })
    assert.equal(200, gw:post("/to/book", {}).status)
    local reply = gw:post("/to/book", {})
    assert.same({ 502, false, 2 }, { reply.status, reply.json.retryable, up:count "/book" })
  end)

  it("answers 504 when the head takes longer than `timeout`", function()
    up:on("/with", { hold = true }, { echo = true })
    assert.equal(504, with('{"timeout":"300ms"}').status)
    await_abandoned(up, "/with")
  end)

  it("verifies the upstream's certificate, against `tls.ca` if given", function()
    local certs = t.certificates()
    local url = t.upstream({ tls = certs }).url .. "/secure"
    assert.equal(502, with("{}", { Url = url }).status)
    assert.equal("/secure", with(('{"tls":{"ca":"%s"}}'):format(certs.ca), { Url = url }).json.url)
  end)

  for _, case in ipairs {
    { '{"heder":{}}', 'heder: unknown key; did you mean "header"' },
    { '{"header":{"X":"a\\r\\nb"}}', "header.X: holds a line break" },
    { '{"timeout":5}', "timeout: must be a duration" },
    { '{"credential":{"resource":"key","argument":"a"}}', "credential: cannot be a tool's" },
    { '{"credential":{"resource":"key","header":"X"},"header":{"x":"1"}}', "header: \"x\" is also the credential's" },
    { "{}", "url: must be an absolute URL", "/relative" },
    { "{}", "url: {id} is not among req.params", "http://127.0.0.1:1/{id}" },
  } do
    it("raises that " .. case[2], function()
      local reply = with(case[1], { Url = case[3] })
      assert.equal(500, reply.status)
      local message = gw:wait_log('"message".*' .. reply.json.requestId).message
      assert.matches("mg.forward: " .. case[2], message, 1, true)
    end)
  end
end)

describe("a forwarded stream", function()
  local up
  setup(function()
    up = t.upstream()
  end)

  it("outlives the deadline, and ends only after silence for idleTimeout", function()
    local gw = start(up, { IDLE = "1s", TIMEOUT = "700ms" })
    up:on("/ticks", { chunks = { "x" }, times = 12, gap = 0.1, open = true })
    local c = gw:start "GET /to/ticks"
    c:head()
    assert.equal(12, select(2, c:rest():gsub("x", "")))
    gw:wait_log "silent for idleTimeout"
    await_abandoned(up, "/ticks")
  end)

  it("goes on across a reload, and is cut short at drainTimeout", function()
    local gw = start(up, { DRAIN = "1s" })
    up:on("/ticks", { chunks = { "a", "b" }, step = true, open = true })
    local c = gw:start "GET /to/ticks"
    c:head()
    assert.equal("a", c:chunk())
    assert.is_true((gw:reload()))
    up:release "/ticks"
    assert.equal("1\r\nb\r\n", c:rest())
    gw:wait_log "outlasted drainTimeout"
    await_abandoned(up, "/ticks")
  end)

  it("is dropped when its client reads nothing for idleTimeout", function()
    local gw = start(up, { IDLE = "300ms" })
    up:on("/flood", { body = ("x"):rep(100000), times = 1000 })
    gw:start("GET /to/flood"):head()
    await_abandoned(up, "/flood")
  end)

  it("carries 1 GB to a slow reader in under 50 MB", function()
    local MB = 1000 * 1000
    local gw = start(up, {}, { optimised = true })
    up:on("/huge", { body = ("x"):rep(MB), times = 1000 })
    local c = gw:start "GET /to/huge"
    assert.equal(1000 * MB, tonumber(c:head().headers["content-length"]))
    for count = 0, 9999 do
      t.sleep(count % 2500 == 0 and 0.2 or 0)
      c:read(MB / 10)
    end
    assert.is_true(gw:memory "VmHWM" < 50 * MB, gw:memory "VmHWM")
  end)
end)
