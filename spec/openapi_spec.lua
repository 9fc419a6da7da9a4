local cjson = require "cjson"
local t = require "spec.support"

local CONFIG = [[
  local jwt = mg.auth.jwt { jwks = "https://id.example/jwks", issuer = "https://id.example", audience = "api" }
  local key = mg.auth.apiKey { resource = "env:KEYS", header = "X-Api-Key" }
  local function operation(name, input, description)
    return mg.operation(name, { description = description, input = input, output = { id = "integer" }, run = print })
  end
  local find = operation("find", {
    tenant = "string", id = "integer", locale = "string", token = "string",
    tags = mg.field({ "string" }, { optional = true, description = "All of these." }),
    filter = mg.field({ open = "boolean" }, { optional = true }),
  }, "Finds <one> \"item\".")
  local create = operation("create", { shop = "string", name = "string", city = "string?", zip = "string" })
  local replace = operation("replace", { key = "integer", item = { name = "string" } })
  local session = operation("session", { key = "string" })

  mg.publish { openapi = "/openapi.json", mcp = "/mcp", auth = key, tools = {} }
  local bind = { tenant = "auth.tenant", locale = "header.Accept-Language", token = "header.Authorization" }
  mg.route("GET /items/{id}", { auth = jwt, call = find, bind = bind, limit = { rate = 1, per = "1s" } })
  mg.route("GET /old/{id}", { auth = jwt, call = find, bind = bind, description = "The old address." })
  mg.route("PUT /items/{key}", { auth = key, call = replace, bind = { item = "body" }, status = 204 })
  mg.route("POST /shops/{shop}/items", {
    auth = { call = session, bind = { key = "query.session" } },
    call = create, bind = { city = "body.address.city", zip = "body.address.zip" }, status = 201,
  })
  mg.route("GET /files/{path...}", print)
  mg.route("GET /files/path", { auth = print, handler = print })
]]
local ENV = { KEYS = '{"k": {}}' }

local function keys_of(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return table.concat(keys, " ")
end

local function assert_valid(text)
  local run = t.run({ "node", t.root .. "/spec/peers/validate_openapi.mjs" }, { stdin = text })
  assert.same({ valid = true, version = "3.1" }, cjson.decode(run.stdout), run.stderr)
end

describe("the OpenAPI document", function()
  local text, document, paths

  local function print_document(config)
    local run = t.moongate({ "openapi" }, { config = config, env = ENV })
    assert.equal(0, run.status, run.stderr)
    return run.stdout
  end

  setup(function()
    text = print_document(CONFIG)
    document = cjson.decode(text)
    paths = document.paths
  end)

  it("passes a published validator, also with no routes", function()
    assert_valid(text)
    assert_valid(print_document "")
  end)

  it("is served at the publication's path, to its callers alone, with routes declared later", function()
    local gateway = t.gateway(CONFIG, { env = ENV })
    assert.equal(401, gateway:get("/openapi.json").status)
    local reply = gateway:get("/openapi.json", { ["X-Api-Key"] = "k" })
    assert.same({ "application/json", document }, { reply.headers["content-type"], reply.json })
  end)

  it("has the same bytes for the same routes, and another version for others", function()
    assert.equal(text, print_document(CONFIG))
    local other = cjson.decode(print_document(CONFIG .. 'mg.route("GET /", print)'))
    assert.not_equal(document.info.version, other.info.version)
  end)

  it("has the operator's routes and no others, each with its own id", function()
    assert.equal("/files/path /files/{path} /items/{id} /old/{id} /shops/{shop}/items", keys_of(paths))
    local ids = {}
    for _, operations in pairs(paths) do
      for _, operation in pairs(operations) do
        ids[operation.operationId] = true
      end
    end
    assert.equal("create find get_files_path get_files_path_2 get_old_id replace", keys_of(ids))
    assert.equal('Finds <one> "item".', paths["/items/{id}"].get.description)
    assert.equal("The old address.", paths["/old/{id}"].get.description)
  end)

  it("lists the parameters that a caller may set", function()
    local filter = { type = "object", properties = { open = { type = "boolean" } }, required = { "open" } }
    filter.additionalProperties = false
    local tags = { type = "array", items = { type = "string" }, description = "All of these." }
    assert.same({
      { ["in"] = "path", name = "id", required = true, schema = { type = "integer" } },
      { ["in"] = "query", name = "filter", required = false, content = { ["application/json"] = { schema = filter } } },
      { ["in"] = "header", name = "Accept-Language", required = true, schema = { type = "string" } },
      { ["in"] = "query", name = "tags", required = false, description = "All of these.", schema = tags },
    }, paths["/items/{id}"].get.parameters)
    assert.is_nil(paths["/items/{id}"].get.requestBody)
  end)

  it("gives routes on one path the same names for its placeholders", function()
    local id = { ["in"] = "path", name = "id", required = true, schema = { type = "integer" } }
    assert.same({ id }, paths["/items/{id}"].put.parameters)
  end)

  it("describes a body as it is bound", function()
    local text_type = { type = "string" }
    local whole, parts = paths["/items/{id}"].put.requestBody, paths["/shops/{shop}/items"].post.requestBody
    assert.same({ name = text_type }, whole.content["application/json"].schema.properties)
    assert.is_true(parts.required)
    assert.same({
      type = "object",
      properties = {
        name = text_type,
        address = { type = "object", properties = { city = text_type, zip = text_type }, required = { "zip" } },
      },
      required = { "address", "name" },
    }, parts.content["application/json"].schema)
  end)

  it("lists the success and the errors that each route can give", function()
    assert.equal("200 400 401 403 429 default", keys_of(paths["/items/{id}"].get.responses))
    assert.equal("200 default", keys_of(paths["/files/{path}"].get.responses))
    local created = paths["/shops/{shop}/items"].post.responses["201"]
    assert.same({ "id" }, created.content["application/json"].schema.required)
    assert.is_nil(paths["/items/{id}"].put.responses["204"].content)
  end)

  it("says how each route is secured", function()
    local function scheme_of(operation)
      return document.components.securitySchemes[next(operation.security[1])]
    end
    assert.same({ type = "http", scheme = "bearer", bearerFormat = "JWT" }, scheme_of(paths["/items/{id}"].get))
    assert.same({ type = "apiKey", ["in"] = "header", name = "X-Api-Key" }, scheme_of(paths["/items/{id}"].put))
    assert.same({ type = "apiKey", ["in"] = "query", name = "session" }, scheme_of(paths["/shops/{shop}/items"].post))
    assert.same({ type = "http", scheme = "bearer" }, scheme_of(paths["/files/path"].get))
    assert.same({}, paths["/files/{path}"].get.security)
  end)
end)
