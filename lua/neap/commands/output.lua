---What commands show: listings, as a table or JSON Lines, and progress on a terminal.

local commands = require "neap.commands"
local host = require "neap.host"
local json = require "neap.host.json"
local native = require "neap.host.command"

local M = {}

local ROWS_TO_MEASURE = 500 -- Later rows are printed as they come, in the same columns.
local PROGRESS_INTERVAL_SECONDS = 0.1

---In UTF-8: the control characters, then those that break a line or change its direction.
local UNSAFE = { "[%z\1-\31\127]", "\194[\128-\159]", "\226\128[\168-\174]", "\226\129[\166-\169]" }
local SHORT_ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
local CHARACTER = "[^\128-\191][\128-\191]*"

---@param character string
---@return string
local function escape(character)
  local code, second, third = character:byte(1, 3)
  if third then
    code = code % 16 * 4096 + second % 64 * 64 + third % 64
  end
  return SHORT_ESCAPES[character] or ("\\u%04x"):format(second and not third and second or code)
end

---Any bytes as one line of text that cannot command a terminal. The escapes are JSON's.
---@param bytes string
---@return string
function M.safe(bytes)
  for _, pattern in ipairs(UNSAFE) do
    bytes = bytes:gsub(pattern, escape)
  end
  return host.clean_text(bytes)
end

---Likewise, but its lines and tabs stay as they are.
---@param bytes string
---@return string
function M.safe_lines(bytes)
  return (bytes:gsub("[^\n\t]+", M.safe))
end

---@param count integer
---@param noun string
---@return string
function M.count(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

local has_terminal = native.has_terminal()
local progress_due ---@type number?

---Shows how far a long job has got, if standard error is a terminal. Cheap to call often.
---@param label string
---@param done integer
---@param total number Infinite if it is not known.
function M.progress(label, done, total)
  if not has_terminal then
    return
  end
  local now = host.monotonic()
  progress_due = progress_due or now + PROGRESS_INTERVAL_SECONDS
  if now >= progress_due then
    progress_due = now + PROGRESS_INTERVAL_SECONDS
    local percent = math.floor(100 * done / math.max(total, 1))
    local share = total < math.huge and (" of %d (%d%%)"):format(total, percent) or ""
    commands.show_status(("%s: %d%s"):format(label, done, share))
  end
end

---@class neap.Column
---@field name string The row's field, the JSON key, and in capitals the heading.
---@field is_number boolean?
---@field width_max integer? A table cuts longer text. JSON has all of it.
---@field is_json_only boolean?

---@class neap.Listing
---@field count integer Of the rows so far.
---@field private columns neap.Column[]
---@field private is_json boolean
---@field private widths integer[]
---@field private held string[][] Rows that wait for the widths to be known.
local Listing = {}
Listing.__index = Listing

---@param text string
---@return integer
local function width_of(text)
  return select(2, text:gsub(CHARACTER, ""))
end

---@param column neap.Column
---@param value any
---@return string
local function cell(column, value)
  value = type(value) == "table" and json.encode(value) or value
  if type(value) == "number" then
    return ("%d"):format(value)
  elseif type(value) ~= "string" then
    return value == nil and "-" or value and "yes" or "no"
  end
  local text = M.safe(value)
  if column.width_max and width_of(text) > column.width_max then
    return text:match(CHARACTER:rep(column.width_max - 1)) .. "…"
  end
  return text
end

---@param columns neap.Column[]
---@param row table
---@return string
local function json_line(columns, row)
  local fields = {}
  for i, column in ipairs(columns) do
    local value = row[column.name]
    value = type(value) == "string" and host.clean_text(value) or value
    fields[i] = ('"%s":%s'):format(column.name, value == nil and "null" or json.encode(value))
  end
  return M.safe("{" .. table.concat(fields, ",") .. "}")
end

---Prints the rows that are held. Call it after the last.
function Listing:flush()
  if self.count == 0 then
    return
  end
  for _, cells in ipairs(self.held) do
    for i, text in ipairs(cells) do
      self.widths[i] = math.max(self.widths[i] or 0, width_of(text))
    end
  end
  for _, cells in ipairs(self.held) do
    for i, text in ipairs(cells) do
      local padding = (" "):rep(self.widths[i] - width_of(text))
      cells[i] = self.columns[i].is_number and padding .. text
        or text .. (i < #cells and padding or "")
    end
    commands.print(table.concat(cells, "  "))
  end
  self.held = {}
end

---@param row table
function Listing:add(row)
  self.count = self.count + 1
  if self.is_json then
    commands.print(json_line(self.columns, row))
    return
  end
  local cells = {}
  for i, column in ipairs(self.columns) do
    cells[i] = cell(column, row[column.name])
  end
  table.insert(self.held, cells)
  if self.count >= ROWS_TO_MEASURE then
    self:flush()
  end
end

---A table, or with `--json` one object a line. It prints nothing if it has no rows.
---@param columns neap.Column[]
---@param arguments table<string, string>
---@return neap.Listing
function M.listing(columns, arguments)
  local listing = { columns = columns, is_json = true, count = 0, widths = {}, held = {} }
  if not arguments.json then
    local headings = {}
    listing.columns, listing.is_json, listing.held = {}, false, { headings }
    for _, column in ipairs(columns) do
      if not column.is_json_only then
        table.insert(listing.columns, column)
        table.insert(headings, column.name:upper())
      end
    end
  end
  return setmetatable(listing, Listing)
end

return M
