---Paths into an event's data, such as `$.user.id`, `$.items[0]` and `$["odd name"]`.

local check = require "neap.check"
local errors = require "neap.errors"

local ROWS = require("neap.host.json").ROWS

local M = {}

---The names of fields, and positions in lists, which count from 0.
---@alias neap.Path (string|integer)[]

local NAMES = { "^%.([^.%[%]%s*]+)()", '^%["([^"]*)"%]()', "^%['([^']*)'%]()" }

---@param text string
---@param at integer
---@return string|integer|nil step
---@return integer after
local function read_step(text, at)
  for _, pattern in ipairs(NAMES) do
    local name, after = text:match(pattern, at)
    if name then
      return name, after
    end
  end
  local digits, after = text:match("^%[(%d%d?%d?%d?%d?%d?%d?%d?)%]()", at)
  return digits and tonumber(digits), after
end

---@param option string What takes the path.
---@param text any
---@return neap.Path
function M.parse(option, text)
  local is_valid = check.text(option, text):find("^%$%Z+$") ~= nil
  local path, at = {}, 2
  while is_valid and at <= #text do
    local step, after = read_step(text, at)
    path[#path + 1], at, is_valid = step, after, step ~= nil
  end
  if not is_valid then
    local examples = [[such as "$.type", "$.items[0].id" or "$['odd name']"]]
    errors.raise("%s must be a path %s, got %s", option, examples, errors.show(text))
  end
  return path
end

---@param path neap.Path
---@param data any
---@return any
local function descend(path, data)
  for _, step in ipairs(path) do
    if type(data) ~= "table" or (type(step) == "string" and getmetatable(data) == ROWS) then
      return nil
    end
    data = data[type(step) == "number" and step + 1 or step]
  end
  return data
end

---What the path leads to, or nil. In a list, a path that starts with a name leads to the value that
---all the rows share.
---@param path neap.Path
---@param data any
---@return any
function M.follow(path, data)
  if type(data) ~= "table" or type(path[1]) ~= "string" or rawget(data, 1) == nil then
    return descend(path, data)
  end
  local shared = descend(path, data[1])
  for i = 2, #data do
    if descend(path, data[i]) ~= shared then
      return nil
    end
  end
  return shared
end

---The path as a JSON Pointer, which is how the host follows it.
---@param path neap.Path
---@return string
function M.pointer(path)
  local tokens = {}
  for i, step in ipairs(path) do
    tokens[i] = "/" .. tostring(step):gsub("[~/]", { ["~"] = "~0", ["/"] = "~1" })
  end
  return table.concat(tokens)
end

return M
