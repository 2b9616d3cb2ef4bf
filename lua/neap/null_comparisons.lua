---Finds comparisons of an object's member with `neap.null`, which a null member never equals. It
---reads the scripts' bytecode in order, and notes roughly what each register holds.

local modules = require "neap.modules"
local util = require "jit.util"

local M = {}

local WARNINGS_MAX = 100

local WARNING = "%s:%d: a null member or header reads as nil, and never equals neap.null; compare "
  .. "it with nil, or call neap.json.is_null(table, key), which also takes an array's item"

---The numbers of opcodes differ between builds of LuaJIT, so they are read from samples.
---@type table<integer, string>
local OPCODES = {}
for name, sample in pairs {
  MOV = { "a = b", 1 },
  UGET = { "a = up", 1 },
  GGET = { "a = global", 1 },
  TGETS = { "a = b.name", 1 },
  TGETB = { "a = b[1]", 1 },
  TGETV = { "a = b[a]", 1 },
  ISEQV = { "if a ~= b then end", 1 },
  ISNEV = { "if a == b then end", 1 },
  CALL = { "a()", 2 },
  CALLM = { "a(b())", 4 },
  FORI = { "for _ = a, b do end", 4 },
} do
  local fn = assert(load(("local up; return function(a, b) %s end"):format(sample[1])))()
  local word = assert(util.funcbc(fn, sample[2]))
  OPCODES[bit.band(word, 0xff)] = name
end

local MODE_MASK, MODE_DESTINATION = 7, 1

---An "item" may really be `neap.null`: an array's item, or a call's result such as Redis's reply. A
---"lister" is a function that loops over such values, and an "index" is a loop's counter.
---@alias neap.Holding "null"|"item"|"lister"|"index"

---@type table<string, table<string, neap.Holding>>
local HOLDING_BY_NAME = {
  TGETS = { null = "null", pairs = "lister" },
  GGET = { ipairs = "lister" },
}

---Adds the lines of such comparisons in `fn`, and in the functions inside it.
---@param fn any A function or a prototype.
---@param lines table<integer, true>
local function collect(fn, lines)
  local info = util.funcinfo(fn)
  local holds = {} ---@type table<integer, neap.Holding?>
  for pc = 1, info.bytecodes - 1 do
    local word, mode = util.funcbc(fn, pc)
    ---@cast word integer
    ---@cast mode integer
    local opcode, a = OPCODES[bit.band(word, 0xff)], bit.band(bit.rshift(word, 8), 0xff)
    local b, d = bit.rshift(word, 24), bit.rshift(word, 16)
    local c = bit.band(d, 0xff)
    if opcode == "ISEQV" or opcode == "ISNEV" then
      if (holds[a] == "null" and not holds[d]) or (holds[d] == "null" and not holds[a]) then
        lines[util.funcinfo(fn, pc).currentline] = true
      end
    elseif opcode == "MOV" then
      holds[a] = holds[d]
    elseif opcode == "TGETS" or opcode == "GGET" then
      holds[a] = HOLDING_BY_NAME[opcode][util.funck(fn, -1 - (opcode == "TGETS" and c or d))]
    elseif opcode == "UGET" then
      holds[a] = util.funcuvname(fn, d):lower():find("null$") and "null" or nil
    elseif opcode == "TGETB" or (opcode == "TGETV" and holds[c] == "index") then
      holds[a] = "item"
    elseif opcode == "FORI" then
      holds[a + 3] = "index"
    elseif opcode == "CALL" or opcode == "CALLM" then
      -- In a `for`, the variables follow the call's three results.
      local is_lister = holds[a] == "lister"
      holds[a + 3], holds[a + 4] = is_lister and "index" or nil, is_lister and "item" or nil
      for result = a, a + b - 2 do
        holds[result] = "item"
      end
    elseif bit.band(mode, MODE_MASK) == MODE_DESTINATION then
      holds[a] = nil
    end
  end
  for index = 1, info.gcconsts do
    local constant = util.funck(fn, -index)
    if type(constant) == "proto" then
      collect(constant, lines)
    end
  end
end

---Warns of each line that has one, in the files that have been compiled.
---@return string[] warnings
function M.warnings()
  local warnings = {}
  for _, file in ipairs(modules.compiled) do
    local lines = {}
    collect(file.chunk, lines)
    for line = 1, table.maxn(lines) do
      if lines[line] and #warnings < WARNINGS_MAX then
        warnings[#warnings + 1] = WARNING:format(file.label, line)
      end
    end
  end
  return warnings
end

return M
