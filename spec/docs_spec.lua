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

describe("the manual", function()
  for _, page in ipairs { "README.md", unpack(manual) } do
    local text = assert(utils.readfile(page))
    local config = blocks_of(text, "lua")

    if config:find "%S" then
      it("has examples in " .. page .. " that load as one config", function()
        local result = t.moongate({ "check" }, { config = config })
        -- Secrets are the reader's to create, and `check` looks for them only once the config has loaded.
        local complaints, missing = result.stderr:gsub('moongate: resource "[^"]+" is missing[^\n]*\n', "")
        assert.same({ "", missing > 0 and 1 or 0 }, { complaints, result.status })
      end)
    end

    it("has no broken link in " .. page, function()
      for target in text:gmatch "%]%(([^)#]+)[^)]*%)" do
        assert(target:find "^https?://" or path.exists(path.join(path.dirname(page), target)), target .. " is missing")
      end
    end)
  end

  it("is listed, page by page, in the README", function()
    local readme = assert(utils.readfile "README.md")
    for _, page in ipairs(manual) do
      assert(readme:find("(" .. page .. ")", 1, true), page .. " is not listed")
    end
  end)
end)
