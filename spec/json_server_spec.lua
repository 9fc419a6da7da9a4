local t = require "spec.support"

describe("a gateway in front of json-server", function()
  it("lists, reads, creates and deletes, and a write invalidates the cached read", function()
    local origin = t.node "json_server.mjs"
    local gateway = t.gateway([[
      mg.cache("library", {})
      local cache = { name = "library", ttl = "1h" }
      local book = { { path = "/id", output = "id" }, { path = "/title", output = "title" } }
      local by_id = { { input = "id", path = "id" } }
      local function client(method, path)
        return { transport = "http", http = { method = method, url = os.getenv "ORIGIN" .. path } }
      end

      local list = mg.remote("list", {
        client = client("GET", "/books"), cache = cache,
        response = { mappings = { { path = "", output = "books", each = book } } },
      })
      local read = mg.remote("read", {
        client = client("GET", "/books/{id}"), input = { id = "integer" }, request = by_id, cache = cache,
        response = { mappings = { { path = "/author/name", output = "author" } } },
      })
      local create = mg.remote("create", {
        client = client("POST", "/books"),
        request = { { input = "title", body = "/title" }, { input = "author", body = "/author/name" } },
        response = { mappings = book },
      })
      local delete = mg.remote("delete", { client = client("DELETE", "/books/{id}"), request = by_id })

      mg.route("GET /books", { call = list })
      mg.route("GET /books/{id}", { call = read })
      mg.route("POST /books", function(req)
        local created = assert(create(req:json()))
        assert(list:invalidate())
        return mg.respond(201, created)
      end)
      mg.route("DELETE /books/{id}", function(req)
        assert(delete { id = req.params.id })
        assert(read:invalidate())
      end)
    ]], { env = { ORIGIN = origin.url } })

    assert.same({ { id = 1, title = "Emma" }, { id = 2, title = "Ulysses" } }, gateway:get("/books").json.books)
    assert.matches("hit", gateway:get("/books").headers["cache-status"])

    local created = gateway:post("/books", { title = "Middlemarch", author = "Eliot" })
    assert.same({ 201, { id = 3, title = "Middlemarch" } }, { created.status, created.json })
    assert.equal(3, #gateway:get("/books").json.books)
    assert.same({ author = "Eliot" }, gateway:get("/books/3").json)
    assert.matches("hit", gateway:get("/books/3").headers["cache-status"])

    assert.equal(204, gateway:request("DELETE /books/3").status)
    assert.equal(404, gateway:get("/books/3").status)
    assert.equal(2, #gateway:get("/books").json.books)
  end)
end)
