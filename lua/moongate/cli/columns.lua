-- Lays rows out as aligned columns.

---@param text string UTF-8
---@return integer
local function width_of(text)
  return select(2, text:gsub("[^\128-\191]", ""))
end

--- One indented line for each row.
---@param rows string[][]
---@return string
return function(rows)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for index, cell in ipairs(row) do
      widths[index] = math.max(widths[index] or 0, width_of(cell))
    end
  end
  for number, row in ipairs(rows) do
    local cells = {}
    for index, cell in ipairs(row) do
      cells[index] = index == #row and cell or cell .. (" "):rep(widths[index] - width_of(cell))
    end
    lines[number] = "  " .. table.concat(cells, "  ") .. "\n"
  end
  return table.concat(lines)
end
