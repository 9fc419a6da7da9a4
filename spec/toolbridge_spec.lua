-- The bridge in plain luajit, where each call blocks. toolbridge_gateway_spec.lua has what needs workers.
local mg = require "moongate"
local t = require "spec.support"

local VERSION = "speechkit.toolbridge.v1"
local MIB = 1024 * 1024

describe("a toolbridge", function()
  local up, bridge, session
  local serial = 0

  local function declare(options)
    serial = serial + 1
    options.manifestUrl = options.manifestUrl or up.url .. "/manifest"
    options.invokeUrl = options.invokeUrl or up.url .. "/call"
    return mg.toolbridge("bridge " .. serial, options)
  end

  setup(function()
    up = t.upstream()
  end)

  before_each(function()
    bridge = declare {}
    session = { id = "s1", credential = "very-secret-credential" }
    up:on("/manifest", { json = { version = VERSION, tools = { { name = "search" } } } })
    up:on("/call", { json = { status = "ok", result_text = "done" } })
  end)

  local function code_of(payload, ok)
    assert.is_string(payload.error.message)
    assert.not_matches("secret", mg.json.encode(payload))
    assert.not_matches("127.0.0.1", mg.json.encode(payload), 1, true)
    return { payload.error.code, ok }
  end

  describe("being declared", function()
    it("takes its defaults for what is missing or zero", function()
      for _, each in ipairs { bridge, declare { timeout = "0s", maxCallsPerSession = 0, maxSessions = 0 } } do
        assert.same({ 10, 20, 1000000 }, { each.timeout, each.maxCallsPerSession, each.maxSessions })
      end
    end)

    for expected, options in pairs {
      ["invokeUrl"] = { manifestUrl = "http://localhost/m" },
      ["manifestUrl"] = { manifestUrl = "/m", invokeUrl = "http://localhost/c" },
      ['did you mean "timeout"'] = { timout = "1s" },
      ["timeout: must be"] = { manifestUrl = "http://localhost/m", invokeUrl = "http://localhost/c", timeout = "-1s" },
      ["no cache named"] = { manifestUrl = "http://localhost/m", invokeUrl = "http://localhost/c", store = "none" },
    } do
      it("raises for a mistake: " .. expected, function()
        assert.error_matches(function()
          mg.toolbridge("wrong", options)
        end, expected, 1, true)
      end)
    end

    it("raises for a call with a dot, or without a session", function()
      assert.error_matches(function()
        bridge.execute(session, "search")
      end, "with a colon")
      assert.error_matches(function()
        bridge:definitions "very-secret-credential"
      end, "needs a session .* not a string$")
    end)
  end)

  describe("listing tools", function()
    it("sends the trimmed credential, and ignores other keys and tools with a blank name", function()
      local search = '{"name":"search","description":"Find.","parameters":{"required":[]},"timeout_ms":1500'
      local others = '{"name":" "},{},7,{"name":5},{"name":"odd","description":1,"parameters":"x","timeout_ms":"1"}'
      up:on("/manifest", { body = ('{"version":"%s","x":1,"tools":[%s,"y":2},%s]}'):format(VERSION, search, others) })
      local tools, err = bridge:definitions { credential = " token\r\n" }
      assert.is_nil(err)
      assert.same({ mg.json.decode(search .. "}"), { name = "odd" } }, tools)
      assert.equal('{"required":[]}', mg.json.encode(tools[1].parameters))
      local request = up:last "/manifest"
      assert.same({ "GET", "Bearer token" }, { request.method, request.headers.authorization })
    end)

    it("gives an empty list and sends nothing without a credential", function()
      for _, without in ipairs { {}, { credential = " \t" }, { credential = mg.json.null } } do
        local tools, err = bridge:definitions(without)
        assert.same({ "[]" }, { mg.json.encode(tools), err })
        bridge:prefetch(without)
      end
      assert.equal("credential", select(2, bridge:definitions { credential = "a\r\nX-Admin: 1" }).kind)
      assert.equal(0, up:count "/manifest")
    end)

    it("keeps a manifest per credential, and gives each caller a copy", function()
      bridge:definitions(session)[1].name = "changed"
      assert.same({ { name = "search" } }, bridge:definitions { id = "other", credential = session.credential .. " " })
      assert.equal(1, up:count "/manifest")
      bridge:definitions { credential = "another" }
      assert.equal(2, up:count "/manifest")
    end)

    it("takes a manifest without tools as a good one", function()
      up:on("/manifest", { json = { version = VERSION, tools = mg.json.null } })
      assert.same({ {} }, { bridge:definitions(session) })
    end)

    for title, case in pairs {
      ["another status"] = { "status", { status = 500, json = { version = VERSION } } },
      ["a redirect"] = { "status", { status = 302, headers = { Location = "/manifest" } } },
      ["another version"] = { "protocol", { json = { version = "very-secret-credential" } } },
      ["tools of the wrong type"] = { "protocol", { json = { version = VERSION, tools = "search" } } },
      ["a list"] = { "protocol", { body = "[]" } },
      ["HTML"] = { "decode", { body = "<html>very-secret-credential</html>" } },
      ["a huge body"] = { "size", { body = (" "):rep(1024), times = 4096 } },
    } do
      it("gives an empty list and an error for " .. title .. ", and keeps neither", function()
        up:on("/manifest", case[2], { json = { version = VERSION, tools = { { name = "later" } } } })
        local tools, err = bridge:definitions(session)
        assert.same({ "[]", case[1] }, { mg.json.encode(tools), err.kind })
        assert.not_matches("secret", mg.json.encode(err))
        assert.same({ { name = "later" } }, bridge:definitions(session))
      end)
    end

    it("gives an empty list and an error for an endpoint that hangs or resets", function()
      for kind, reply in pairs { timeout = { hold = true }, transport = { reset = true } } do
        up:on("/manifest", reply)
        local tools, err = declare({ timeout = kind == "timeout" and "100ms" or nil }):definitions(session)
        assert.same({ {}, kind }, { tools, err.kind })
      end
    end)
  end)

  describe("invoking a tool", function()
    it("posts the wire format", function()
      local full = { id = "s1", credential = " token ", locale = "en-US", personaId = "default" }
      bridge:execute(full, "search", { ids = { mg.json.integer "9007199254740993", mg.json.array {} } })
      local request = up:last "/call"
      assert.same(
        { "POST", "Bearer token", "application/json" },
        { request.method, request.headers.authorization, request.headers["content-type"] }
      )
      assert.equal(
        '{"version":"speechkit.toolbridge.v1","tool":"search","args":{"ids":[9007199254740993,[]]},'
          .. '"session":{"session_id":"s1","locale":"en-US","persona_id":"default"}}',
        request.body
      )
    end)

    it("always sends an object of arguments, and leaves an empty locale or persona out", function()
      local nothing = { {}, mg.json.array {}, mg.json.null }
      for index = 1, #nothing + 1 do
        bridge:execute({ id = 7, credential = "token", locale = "", personaId = mg.json.null }, "a", nothing[index])
        assert.matches('"args":{},"session":{"session_id":"7"}}$', up:last("/call").body)
      end
      assert.equal(4, up:count "/call")
    end)

    local function failure(code, message, guidance)
      return { error = { code = code, message = message }, user_guidance = guidance }
    end
    local generic = failure("tool_call_failed", "The tool call failed.")

    for body, payload in pairs {
      ['{"status":"ok","result_text":"9 to 5","result_data":{"n":1}}'] = { result = "9 to 5", data = { n = 1 } },
      ['{"status":"ok","result_data":{}}'] = { result = "" },
      ['{"status":"ok","result_text":null,"result_data":null,"error_code":"x"}'] = { result = "" },
      ['{"status":"error","error_code":"a","message":"b","error":{"code":"c","message":"d"}}'] = failure("a", "b"),
      ['{"error_code":"","error":{"code":"c","message":"d"},"user_guidance":{}}'] = failure("c", "d"),
      ['{"error_code":"a","message":"b","user_guidance":{"title":"T"}}'] = failure("a", "b", { title = "T" }),
      ['{"error_code":"a","message":"very-secret-credential has expired"}'] = failure("a", "*** has expired"),
      ['{"error_code":"no very-secret-credential","message":"b"}'] = failure("no ***", "b"),
      ['{"user_guidance":{"very-secret-credential":[1,"",{"a":"\\u0076ery-secret-credential?"},[]],"b":true}}'] = {
        error = generic.error,
        user_guidance = { ["***"] = { 1, "", { a = "***?" }, {} }, b = true },
      },
      ['{"status":true,"error_code":5,"message":[],"error":"no"}'] = generic,
      ["{}"] = generic,
    } do
      it("lets the body decide, whatever the status: " .. body, function()
        for _, status in ipairs { 200, 403, 500 } do
          up:on("/call", { status = status, body = body })
          assert.same({ payload, true }, { bridge:execute(session, "search", {}) })
        end
      end)
    end

    it("masks a credential that comes back as a number", function()
      up:on("/call", { body = '{"error_code":"a","user_guidance":{"pin":4711081542,"tries":3}}' })
      local payload = bridge:execute({ id = "s", credential = "4711081542" }, "search")
      assert.same({ pin = "***", tries = 3 }, payload.user_guidance)
    end)

    it("masks a short credential where it is a whole word", function()
      up:on("/call", { json = { error_code = "a", message = "tok is no token" } })
      assert.equal("*** is no token", bridge:execute({ id = "s", credential = "tok" }, "search").error.message)
    end)

    it("takes a reply of exactly 1 MiB", function()
      up:on("/call", { body = '{"status":"ok"}' .. (" "):rep(MIB - 15), gzip = true })
      assert.same({ { result = "" }, true }, { bridge:execute(session, "search") })
    end)

    for title, reply in pairs {
      ["HTML"] = { status = 502, body = "<html>very-secret-credential</html>" },
      ["nothing"] = { status = 204 },
      ["a list"] = { body = "[]" },
      ["null"] = { body = "null" },
      ["a result of the wrong type"] = { body = '{"status":"ok","result_text":5}' },
      ["one byte too many"] = { body = '{"status":"ok"}' .. (" "):rep(MIB - 14), gzip = true },
      ["a huge body"] = { body = (" "):rep(1024), times = 100 * 1024 },
      ["a body cut short"] = { raw = 'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"status":"ok"}' },
    } do
      it("fails the call when the endpoint sends " .. title, function()
        up:on("/call", reply)
        assert.same({ "tool_call_failed", false }, code_of(bridge:execute(session, "search")))
      end)
    end

    it("is unreachable without a connection", function()
      local dead = declare { invokeUrl = "http://127.0.0.1:" .. t.free_port() .. "/call" }
      assert.same({ "tool_bridge_unreachable", true }, code_of(dead:execute(session, "search")))
    end)

    it("is unreachable when time runs out, before or inside the reply", function()
      local hasty = declare { timeout = "100ms" }
      for _, reply in ipairs { { hold = true }, { chunks = { '{"status":' }, open = true } } do
        up:on("/call", reply)
        local began = t.now()
        assert.same({ "tool_bridge_unreachable", true }, code_of(hasty:execute(session, "search")))
        assert.is_true(t.now() - began < 5)
      end
    end)

    it("does not apply a tool's timeout_ms", function()
      up:on("/manifest", { json = { version = VERSION, tools = { { name = "search", timeout_ms = 1 } } } })
      up:on("/call", { json = { status = "ok" }, delay = 0.05 })
      bridge:definitions(session)
      assert.same({ result = "" }, (bridge:execute(session, "search")))
    end)

    it("sends at most once when a reused connection is closed or reset", function()
      for _, ending in ipairs { { close = true }, { reset = true } } do
        up:on("/call", { json = { status = "ok" } }, ending)
        bridge:execute(session, "warm")
        assert.same({ "tool_bridge_unreachable", true }, code_of(bridge:execute(session, "book")))
        local requests = up:requests "/call"
        assert.equal(2, #requests)
        assert.equal(requests[1].connection, requests[2].connection)
      end
    end)

    it("sends nothing without a usable credential or a session id", function()
      for _, without in ipairs { {}, { id = "s", credential = " " }, { id = "s", credential = "secret\r\nX: 1" } } do
        assert.same({ "tool_bridge_credential_missing", true }, code_of(bridge:execute(without, "search")))
      end
      for _, id in ipairs { "", " ", false, mg.json.null, {} } do
        session.id = id
        assert.same({ "tool_bridge_session_missing", true }, code_of(bridge:execute(session, "search")))
      end
      assert.equal(0, up:count "/call")
    end)

    it("sends nothing that cannot be encoded", function()
      local calls = { { "a", { n = 0 / 0 } }, { "a", { print } }, { "a", { 1 } }, { "a", "x" }, { "\255" }, {} }
      for _, call in ipairs(calls) do
        assert.same({ "tool_call_failed", false }, code_of(bridge:execute(session, call[1], call[2])))
      end
      assert.equal(0, up:count "/call")
    end)

    it("counts every attempt of a session id against its cap", function()
      local capped = declare { maxCallsPerSession = 3 }
      up:on("/call", { json = { status = "ok" } }, { reset = true }, { json = { status = "ok" } })
      capped:execute(session, "works")
      capped:execute(session, "fails")
      capped:execute(session, "unencodable", { print })
      local payload, ok = capped:execute({ id = session.id, credential = "another" }, "search")
      assert.same({ "tool_call_limit_exceeded", true }, code_of(payload, ok))
      assert.is_string(payload.user_guidance.title)
      assert.is_string(payload.user_guidance.body)
      assert.equal(2, up:count "/call")
      assert.equal("", capped:execute({ id = "s2", credential = "c" }, "search").result)
      assert.equal("", bridge:execute(session, "search").result)
    end)

    it("refuses new sessions past maxSessions, and evicts none", function()
      local small = declare { maxSessions = 2, maxCallsPerSession = 2 }
      local seen = {}
      for index, id in ipairs { "a", "b", "c", "a", "a" } do
        local payload = small:execute({ id = id, credential = "c" }, "search")
        seen[index] = payload.result or payload.error.code
      end
      assert.same({ "done", "done", "tool_bridge_unavailable", "done", "tool_call_limit_exceeded" }, seen)
    end)

    it("trusts a private CA only when told to", function()
      local certificates = t.certificates()
      local secure = t.upstream({ tls = certificates }):on("/call", { json = { status = "ok" } })
      local url = secure.url .. "/call"
      assert.equal("", declare({ invokeUrl = url, tls = { ca = certificates.ca } }):execute(session, "a").result)
      assert.same({ "tool_bridge_unreachable", true }, code_of(declare({ invokeUrl = url }):execute(session, "a")))
    end)
  end)
end)
