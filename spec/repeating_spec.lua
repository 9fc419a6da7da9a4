local mg = require "moongate"
local t = require "spec.support"
local calls = require "spec.support.calls"

local fails, remote = calls.fails, calls.remote

describe("repeating a call", function()
  local up
  local OK = { json = {} }
  setup(function()
    up = t.upstream()
  end)

  --- A remote of a path of its own, which answers with these replies in turn; and a count of its requests.
  local function answered(method, extra, ...)
    local path = "/" .. calls.name()
    up:on(path, ...)
    return remote(method .. " " .. up.url .. path, extra), function()
      return up:count(path)
    end
  end

  describe("when a reused connection dies", function()
    it("does not happen for a POST or a PATCH, whose outcome is then unknown", function()
      for _, method in ipairs { "POST", "PATCH" } do
        for _, death in ipairs { { close = true }, { reset = true } } do
          local call, count = answered(method, nil, OK, death, OK)
          assert(call())
          local err = fails("transport", call())
          assert.same({ true, false, 2 }, { err.sent, err.retryable, count() })
          assert.matches("outcome is unknown", err.message)
        end
      end
    end)

    it("happens for GET, PUT, DELETE and an idempotent POST", function()
      for _, method in ipairs { "GET", "PUT", "DELETE", "POST" } do
        local call, count = answered(method, { idempotent = method == "POST" }, OK, { close = true }, OK)
        assert(call())
        assert(call())
        assert.equal(3, count())
      end
    end)

    it("keeps happening, however often that is", function()
      for _ = 1, 8 do
        local call = answered("GET", nil, OK, { close = true }, OK)
        assert(call())
        assert(call())
      end
    end)

    it("is not needed if it died while idle: a POST succeeds, sent once", function()
      local call, count = answered("POST", nil, OK)
      assert(call())
      up:disconnect()
      assert(call())
      assert.equal(2, count())
    end)

    it("is not needed if the upstream said a last word before closing it", function()
      local reply = { "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "HTTP/1.1 408 Timeout\r\n\r\n" }
      local call, count = answered("POST", nil, { raw = reply, step = true }, OK)
      assert(call())
      up:release()
      assert.equal(1, count())
      assert(call())
      assert.equal(2, count())
    end)
  end)

  describe("is advised by the error", function()
    it("for any call that was never sent", function()
      local err = fails("transport", remote("POST http://127.0.0.1:" .. t.free_port())())
      assert.same({ false, true }, { err.sent, err.retryable })
      assert.matches("Connection refused", err.message)
    end)

    it("after a timeout or a passing refusal, only if the call is repeatable", function()
      for method, retryable in pairs { GET = true, POST = false } do
        local call = answered(method, { http = { timeout = "200ms" } }, { status = 503 }, { hold = true })
        for _, kind in ipairs { "status", "timeout" } do
          local err = fails(kind, call())
          assert.same({ true, retryable }, { err.sent, err.retryable })
        end
      end
    end)

    it("never after a refusal that will stand", function()
      local call = answered("GET", { request = { { input = "q", query = "q" } } }, { status = 404, body = "private" })
      local err = fails("status", call { q = "mine" })
      assert.same({ 404, "GET", false }, { err.status, err.method, err.retryable })
      assert.matches("^" .. up.url .. "/[%w-]+$", err.url)
      assert.is_nil(err.message:find "private" or err.message:find "mine")
    end)
  end)

  describe("with retry", function()
    local function quickly(attempts, timeout)
      return { retry = { attempts = attempts, backoff = "1ms" }, http = { timeout = timeout } }
    end

    it("needs a repeatable call", function()
      assert.error_matches(function()
        remote("POST " .. up.url, quickly(2))
      end, "needs a repeatable call")
    end)

    it("covers transport failures and 429, 502, 503 and 504", function()
      local cut = { raw = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{" }
      local call, count =
        answered("GET", quickly(6), cut, { status = 429 }, { status = 502 }, { status = 503 }, { status = 504 }, OK)
      assert(call())
      assert.equal(6, count())
    end)

    it("covers nothing else", function()
      for _, reply in ipairs { { status = 500 }, { status = 404 }, { body = "{" } } do
        local call, count = answered("GET", quickly(3), reply, OK)
        assert.is_nil((call()))
        assert.equal(1, count())
      end
    end)

    it("counts the first among the attempts, and gives the last failure", function()
      local call, count = answered("GET", quickly(2), { status = 502 }, { status = 503 }, OK)
      assert.same({ 503, 2 }, { fails("status", call()).status, count() })
    end)

    it("waits at least half the backoff, and longer each time", function()
      local call = answered("GET", { retry = { attempts = 3, backoff = "60ms" } }, { status = 503 })
      local began = t.now()
      fails("status", call())
      assert.is_true(t.now() - began >= 0.03 + 0.06)
    end)

    it("waits as long as Retry-After asks", function()
      local call = answered("GET", quickly(2), { status = 429, headers = { ["Retry-After"] = "1" } }, OK)
      local began = t.now()
      assert(call())
      assert.is_true(t.now() - began >= 0.999)
    end)

    it("goes on for those who share a fetch, when the first caller's time is up", function()
      up:on("/shared", { status = 503, headers = { ["Retry-After"] = "1" } }, OK)
      local gateway = t.gateway([[
        mg.cache("results", {})
        local remote = mg.remote("r", {
          client = { transport = "http", http = { method = "GET", url = os.getenv "UP" .. "/shared" } },
          retry = {}, cache = { name = "results", ttl = "1h" },
        })
        mg.route("GET /hasty", { call = remote, timeout = "900ms" })
        mg.route("GET /patient", { call = remote })
      ]], { env = { UP = up.url }, errors = { '"kind":"timeout"' } })
      local hasty = gateway:start "GET /hasty"
      up:arrived(1, "/shared")
      assert.same({ 200, 504 }, { gateway:get("/patient").status, hasty:reply().status })
    end)

    it("gives up at once if the wait would pass the deadline", function()
      for _, delay in ipairs { "60", ("9"):rep(30), os.date("!%a, %d %b %Y %H:%M:%S GMT", os.time() + 60) } do
        local call, count = answered("GET", quickly(2, "20s"), { status = 503, headers = { ["Retry-After"] = delay } })
        assert.same({ 503, 1 }, { fails("status", call()).status, count() })
      end
    end)
  end)

  describe("behind a breaker", function()
    local DOWN = { status = 500 }

    it("stops after that many transport, timeout or 5xx failures in a row", function()
      local extra = { breaker = { failures = 3, cooldown = "1h" }, http = { timeout = "200ms" } }
      local call, count = answered("POST", extra, { close = true }, { hold = true }, DOWN, OK)
      for _, kind in ipairs { "transport", "timeout", "status" } do
        fails(kind, call())
      end
      local err = fails("unavailable", call())
      assert.same({ false, true, 3 }, { err.sent, err.retryable, count() })
    end)

    it("goes on if a success or a 4xx comes between the failures", function()
      local call, count = answered("GET", { breaker = { failures = 2 } }, DOWN, OK, DOWN, { status = 404 }, DOWN, OK)
      for _ = 1, 5 do
        call()
      end
      assert(call())
      assert.equal(6, count())
    end)

    it("lets one probe through after the cooldown, whose outcome decides", function()
      local call, count = answered("GET", { breaker = { failures = 1, cooldown = "50ms" } }, DOWN, DOWN, OK)
      local function crowd()
        return calls.at_once(5, function()
          return call()
        end)
      end
      fails("status", call())
      for requests = 2, 3 do
        mg.sleep(0.06)
        crowd()
        assert.equal(requests, count())
      end
      assert.is_nil((select(2, crowd())))
    end)

    it("ends the retries of a call once it opens", function()
      local extra = { breaker = { failures = 2 }, retry = { attempts = 5, backoff = "1ms" } }
      local call, count = answered("GET", extra, { status = 503 })
      assert.same({ 503, 2 }, { fails("status", call()).status, count() })
    end)

    it("is stopped for all workers and across a reload, also by a route's own timeouts", function()
      up:on("/hung", { hold = true })
      local gateway = t.gateway([[
        local http = { method = "GET", url = os.getenv "UP" .. "/hung" }
        local remote = mg.remote("r", { client = { transport = "http", http = http }, breaker = { failures = 1 } })
        mg.route("GET /", { call = remote, timeout = "200ms" })
      ]], { workers = 2, env = { UP = up.url }, errors = { '"kind":"timeout"', '"kind":"unavailable"' } })
      assert.equal(504, gateway:get("/").status)
      assert(gateway:reload())
      for _, reply in ipairs(t.replies(gateway:start_many(8, "GET /"))) do
        assert.equal(503, reply.status)
      end
    end)
  end)
end)
