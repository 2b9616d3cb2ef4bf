---Checks of what scripts pass to the API. Each raises at the script's line, or returns the value.

local errors = require "neap.errors"
local host = require "neap.host"

local raise, show = errors.raise, errors.show

local M = {}

local COMPLETIONS_MAX = 4

---The keys of a table, in order.
---@generic K
---@param set table<K, any>
---@return K[]
function M.sorted_keys(set)
  local keys = {}
  for key in pairs(set) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

---The first few names that begin with `word`.
---@param word string
---@param names string[]
---@return string[]
local function completions(word, names)
  local found = {}
  for _, name in ipairs(names) do
    if #found < COMPLETIONS_MAX and name:sub(1, #word) == word then
      found[#found + 1] = name
    end
  end
  return found
end

---The remedy for a word that is not among the keys of `known`.
---@param word any
---@param known table<string, any>
---@return string
function M.suggest(word, known)
  local names = M.sorted_keys(known)
  local nearest = type(word) == "string" and host.nearest_word(word, names)
  if nearest then
    local guesses = completions(word, names)
    return ('(did you mean "%s"?)'):format(
      guesses[2] and table.concat(guesses, '" or "') or nearest
    )
  end
  return ("(use one of: %s)"):format(table.concat(names, ", "))
end

---@generic T
---@param name string
---@param value T
---@param kind type
---@return T
function M.type(name, value, kind)
  if type(value) ~= kind then
    raise("%s must be a %s, got %s", name, kind, show(value))
  end
  return value
end

---Refuses any key that is not in `known`.
---@param name string What takes the options.
---@param options any
---@param known table<string, any>
function M.options(name, options, known)
  if type(options) ~= "table" then
    raise("%s takes a table of options, got %s", name, show(options))
  end
  for key in pairs(options) do
    if not known[key] then
      raise("unknown option %s %s", show(key), M.suggest(key, known))
    end
  end
end

---Refuses a table with anything that `ipairs` would pass over.
---@param name string
---@param list table
---@return table
function M.list(name, list)
  local count = 0
  for position in ipairs(list) do
    count = position
  end
  for key in pairs(list) do
    if type(key) ~= "number" or key < 1 or key % 1 ~= 0 then
      raise("%s must be a list, but has the key %s; give the values alone", name, show(key))
    elseif key > count then
      raise("%s has nil at position %d; give it a value, or remove it", name, count + 1)
    end
  end
  return list
end

---@param name string
---@param value any
---@return string
function M.text(name, value)
  if type(value) ~= "string" or value == "" then
    raise("%s must be a string that is not empty, got %s", name, show(value))
  end
  return value
end

---Returns what `choices` has under `value`.
---@generic T
---@param name string
---@param value any
---@param choices table<string, T>
---@return T
function M.choice(name, value, choices)
  if value == nil or choices[value] == nil then
    raise("%s cannot be %s %s", name, show(value), M.suggest(value, choices))
  end
  return choices[value]
end

---@param name string
---@param value any
---@param min number
---@param max number
---@return number
function M.number(name, value, min, max)
  if type(value) ~= "number" or not (value >= min and value <= max) then
    raise("%s must be a number from %s to %s, got %s", name, min, max, show(value))
  end
  return value
end

---@param name string
---@param value any
---@param min integer
---@param max integer
---@return integer
function M.integer(name, value, min, max)
  if type(value) ~= "number" or not (value >= min and value <= max and value % 1 == 0) then
    raise("%s must be a whole number from %d to %d, got %s", name, min, max, show(value))
  end
  return value
end

---A number of seconds, or text such as "250ms", "1.5s", "2h30m" or "7d".
---@alias neap.Duration number|string

---@param name string
---@param value any
---@return integer milliseconds Rounded up.
function M.duration(name, value)
  if type(value) == "string" then
    local milliseconds, err = host.parse_duration(value)
    return milliseconds or raise("%s: %s", name, err) --[[@as integer]]
  end
  if type(value) ~= "number" or not (value >= 0 and value * 1000 <= host.duration_ms_max) then
    raise(
      '%s must be seconds from 0 to 100 years, or text such as "30s", got %s',
      name,
      show(value)
    )
  end
  return math.max(0, math.ceil(value * 1000 - 1e-6)) -- 0.007 * 1000 is a little over 7.
end

---@param name string
---@param value any
---@return integer milliseconds
function M.positive_duration(name, value)
  local milliseconds = M.duration(name, value)
  if milliseconds == 0 then
    raise("%s must be longer than %s", name, show(value))
  end
  return milliseconds
end

---A number of bytes, or text such as "16MiB".
---@param name string
---@param value any
---@param max integer
---@return integer
function M.size(name, value, max)
  if type(value) == "string" then
    local bytes, err = host.parse_size(value)
    value = bytes or raise("%s: %s", name, err)
  end
  return M.integer(name, value, 1, max)
end

---@param name string
---@param value any
---@param brokers string? Of the topic's cluster, unless that is the host's.
---@return string
function M.topic(name, value, brokers)
  local ok, err = host.check_topic(M.text(name, value), brokers)
  if not ok then
    raise("%s: %s", name, err)
  end
  return value
end

return M
