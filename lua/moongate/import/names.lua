-- Names for what an import declares.
local names = {}

--- Whether the text can name a remote or a field.
---@param text any
---@return boolean
function names.is_valid(text)
  return type(text) == "string" and text:find "^%C+$" ~= nil
end

--- Whether the text can also be a step of a selector.
---@param text string
---@return boolean
function names.is_step(text)
  return text:find "^[^%c.%[%]]+$" ~= nil
end

--- The text's words, joined by underscores.
---@param text string
---@param fallback string for text with no word
---@return string
function names.words(text, fallback)
  return text:gsub("[^%w\128-\255]+", "_"):match "^_?(.*[^_])" or fallback
end

--- Takes `wanted`, or else the first of `wanted_2`, `wanted_3` and so on that is free.
---@param taken table<string, integer> for each name, the last number that was tried after it
---@param wanted string
---@return string
function names.claim(taken, wanted)
  local name = wanted
  while taken[name] do
    taken[wanted] = taken[wanted] + 1
    name = wanted .. "_" .. taken[wanted]
  end
  taken[name] = 1
  return name
end

return names
