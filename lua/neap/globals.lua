---Finds accidental globals by reading the scripts' bytecode, so that no handler has to run.

local host = require "neap.host"
local modules = require "neap.modules"
local util = require "jit.util"

local M = {}

local WARNINGS_MAX = 100

---@param fn any A function or a prototype.
---@param pc integer
---@return integer? opcode Nil beyond the end.
---@return integer constant Where its constant would be, for `util.funck`.
local function instruction(fn, pc)
  local word = util.funcbc(fn, pc)
  return word and bit.band(word, 0xff), -1 - bit.rshift(word or 0, 16)
end

-- The numbers of opcodes differ between builds of LuaJIT, so they are read from a sample.
local sample = assert(load("a = b; local c = ''"))
local READ, ASSIGN, STRING = instruction(sample, 1), instruction(sample, 2), instruction(sample, 3)

---@class neap.GlobalUse
---@field name string
---@field line integer
---@field order integer
---@field assigns boolean
---@field module string? For a `require` of a literal name.

---Appends the uses in `fn`, and in the functions inside it.
---@param fn any A function or a prototype.
---@param uses neap.GlobalUse[]
local function collect(fn, uses)
  local info = util.funcinfo(fn)
  for pc = 1, info.bytecodes - 1 do
    local opcode, constant = instruction(fn, pc)
    if opcode == READ or opcode == ASSIGN then
      local name = util.funck(fn, constant)
      local following, argument = instruction(fn, pc + 1)
      uses[#uses + 1] = {
        name = name,
        line = util.funcinfo(fn, pc).currentline,
        order = #uses,
        assigns = opcode == ASSIGN,
        module = name == "require" and following == STRING and util.funck(fn, argument) or nil,
      }
    end
  end
  for index = 1, info.gcconsts do
    local constant = util.funck(fn, -index)
    if type(constant) == "proto" then
      collect(constant, uses)
    end
  end
end

---@param chunk function
---@return neap.GlobalUse[] uses By line.
local function uses_in(chunk)
  local uses = {}
  collect(chunk, uses)
  table.sort(uses, function(a, b)
    return a.line < b.line or (a.line == b.line and a.order < b.order)
  end)
  return uses
end

---@param use neap.GlobalUse
---@param defined string[]
---@return string
local function describe(use, defined)
  if use.assigns then
    local text = 'assignment to the global "%s"; declare it with local, or write _G.%s to share it'
    return text:format(use.name, use.name)
  elseif use.name == "neap" then
    return '"neap" is not defined; add local neap = require "neap"'
  end
  local nearest = host.nearest_word(use.name, defined)
  return ('"%s" is not defined%s'):format(
    use.name,
    nearest and (' (did you mean "%s"?)'):format(nearest)
      or "; check its spelling, or declare it with local above this line"
  )
end

---Warns once a file of each global that is assigned, and of each that is read but never defined.
---@param globals table The scripts', once they have loaded.
---@return string[] warnings
function M.warnings(globals)
  local warnings, files, assigned = {}, {}, {}
  for _, file in ipairs(modules.compiled) do -- It grows as modules are found.
    -- `module` and `setfenv` give a file globals of its own.
    local uses = getfenv(file.chunk) == globals and uses_in(file.chunk) or {}
    files[#files + 1] = { label = file.label, uses = uses }
    for _, use in ipairs(uses) do
      assigned[use.name] = assigned[use.name] or use.assigns
      if use.module then
        warnings[#warnings + 1] = modules.precompile(file.folder, use.module)
      end
    end
  end

  local defined = {}
  for name in next, globals do
    defined[#defined + 1] = type(name) == "string" and name or nil
  end
  table.sort(defined)

  for _, file in ipairs(files) do
    local warned = {}
    for _, use in ipairs(file.uses) do
      local is_defined = assigned[use.name] or not rawequal(rawget(globals, use.name), nil)
      if (use.assigns or not is_defined) and not warned[use.name] and #warnings < WARNINGS_MAX then
        warned[use.name] = true
        warnings[#warnings + 1] = ("%s:%d: %s"):format(file.label, use.line, describe(use, defined))
      end
    end
  end
  return warnings
end

return M
