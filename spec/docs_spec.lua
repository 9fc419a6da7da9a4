local dir = require "pl.dir"
local path = require "pl.path"
local utils = require "pl.utils"
local t = require "spec.support"

local manual = dir.getallfiles("docs", "*.md")
table.sort(manual)

--- A page with all but its blocks of one kind blanked, so that an error's line number is the page's own.
local function blocks_of(text, kind)
  local lines, inside = {}, false
  for line in text:gmatch "([^\n]*)\n" do
    local fence = line:match "^%s*```(.*)"
    table.insert(lines, inside and not fence and line or "")
    if fence then
      inside = fence == kind
    end
  end
  return table.concat(lines, "\n")
end

local function read(file)
  return (assert(utils.readfile(file)))
end

--- The anchors of a page's headings, as GitHub makes them.
local function anchors_of(text)
  local anchors = {}
  for heading in ("\n" .. text):gmatch "\n#+ ([^\n]+)" do
    anchors[heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

describe("the manual", function()
  local certificates
  setup(function()
    certificates = t.certificates()
  end)

  --- What a page's examples may read: certificates, and each JSON file that it shows under its name.
  local function files_for(text)
    local files = {
      ["tls/ca.pem"] = read(certificates.ca),
      ["tls/chain.pem"] = read(certificates.cert),
      ["tls/key.pem"] = read(certificates.key),
    }
    for name, content in text:gmatch "`([%w/]+%.json)`:\n\n```json\n(.-)```" do
      files[name] = content
    end
    return files
  end

  for _, page in ipairs { "README.md", unpack(manual) } do
    local text = read(page)
    local config = blocks_of(text, "lua")

    if config:find "%S" then
      it("has examples in " .. page .. " that load as one config", function()
        local result = t.moongate({ "check" }, { config = config, files = files_for(text) })
        -- Secrets are the reader's to create, and `check` looks for them only once the config has loaded.
        local complaints, missing = result.stderr:gsub('moongate: resource "[^"]+" is missing[^\n]*\n', "")
        assert.same({ "", missing > 0 and 1 or 0 }, { complaints, result.status })
      end)
    end

    it("has no broken link in " .. page, function()
      for link, target, anchor in text:gmatch "%]%((([^)#]*)#?([^)]*))%)" do
        if not target:find "^https?://" then
          local file = target == "" and page or path.join(path.dirname(page), target)
          assert(path.exists(file) and (anchor == "" or anchors_of(read(file))[anchor]), link .. " is missing")
        end
      end
    end)
  end

  it("shows a config and its passing spec in docs/testing.md", function()
    local text = read "docs/testing.md"
    local files = { ["spec/account_spec.lua"] = blocks_of(text, "lua spec") }
    local result = t.moongate({ "test" }, { config = blocks_of(text, "lua"), files = files })
    assert.matches("1 success / 0 failures / 0 errors", result.stdout .. result.stderr)
  end)

  describe("shows a passing spec in docs/development.md, which", function()
    local block = blocks_of(read "docs/development.md", "lua spec")
    assert(block:find "\nit%(", "the page has no spec")
    setfenv(assert(loadstring(block, "@docs/development.md")), getfenv())()
  end)

  it("opens with an example that serves one cached call in three ways", function()
    local folder = t.folder { ["gateway.lua"] = blocks_of(read "README.md", "lua") }
    local gateway = require("moongate.testing").load(folder.path .. "/gateway.lua")
    local account, auth = { name = "Ada", roles = { "admin" } }, { tenant = "acme" }
    gateway:stub("account", { json = { profile = { name = "Ada" }, roles = { "admin" } } })

    local params = { name = "account", arguments = { id = 7 } }
    local mcp = { jsonrpc = "2.0", id = 1, method = "tools/call", params = params }
    local voice = { tool = "account", args = { id = 7 }, session = { session_id = "s1" } }
    assert.same(account, gateway:request("GET /accounts/7", { auth = auth }).json)
    assert.same(account, gateway:request("POST /mcp", { auth = auth, json = mcp }).json.result.structuredContent)
    assert.same(account, gateway:request("POST /bridge/call", { auth = auth, json = voice }).json.result_data)
    assert.equal(1, #gateway:calls "account")
    assert.equal("https://crm.example/acme/accounts/7", gateway:calls("account")[1].url)
    gateway:close()
  end)

  it("is listed, page by page, in the README", function()
    local readme = read "README.md"
    for _, page in ipairs(manual) do
      assert(readme:find("(" .. page .. ")", 1, true), page .. " is not listed")
    end
  end)
end)
