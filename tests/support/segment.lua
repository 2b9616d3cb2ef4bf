-- Damages the first segment of a partition, on the disk of a support.broker.
--
--   local mend = segment.replace(broker, topic, 0, "amount=200", "amount=600")
--   segment.cut(broker, topic, 0, 2) -- While the broker is stopped.

local bit = require("bit")
local file = require("pl.file")
local uv = require("luv")

local M = {}

-- A batch begins with its first offset (8 bytes) and the size of the rest (4).
local PREFIX_BYTES = 12
M.MAGIC_BYTE = 16
M.FIRST_RECORD = 61

local CRC32C = 0x82F63B78 -- The polynomial of a batch's checksum.

local function stem(broker, topic, partition)
  return ("%s/data/%s-%d/%020d"):format(broker.dir, topic, partition, 0)
end

local function integer(bytes, at, size)
  local value = 0
  for i = at + 1, at + size do
    value = value * 256 + bytes:byte(i)
  end
  return value
end

local function int32(value)
  return (
    bit.tohex(value):gsub("..", function(hex)
      return string.char(tonumber(hex, 16))
    end)
  )
end

local function checksum(polynomial, bytes)
  local crc = -1
  for i = 1, #bytes do
    crc = bit.bxor(crc, bytes:byte(i))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * polynomial)
    end
  end
  return int32(bit.bnot(crc))
end

-- Where the batch that begins at `offset` lies in the file, from 0, and its bytes.
local function find_batch(log, offset)
  local bytes, at = assert(file.read(log, true)), 0
  while at < #bytes do
    local after = at + PREFIX_BYTES + integer(bytes, at + 8, 4)
    if integer(bytes, at, 8) == offset then
      return at, bytes:sub(at + 1, after)
    end
    at = after
  end
  error(("no batch of %s begins at offset %d"):format(log, offset))
end

-- Writes in place, so that a running broker serves the change. Returns a function that undoes it.
local function overwrite(log, at, bytes)
  local descriptor = assert(uv.fs_open(log, "r+", 0))
  local before = assert(uv.fs_read(descriptor, #bytes, at))
  assert(uv.fs_write(descriptor, bytes, at))
  assert(uv.fs_close(descriptor))
  return function()
    overwrite(log, at, before)
  end
end

-- Overwrites the first `old` with `new`. Returns a function that undoes it.
function M.replace(broker, topic, partition, old, new)
  local log = stem(broker, topic, partition) .. ".log"
  local found = assert(file.read(log, true)):find(old, 1, true)
  return overwrite(log, assert(found, old .. " is not in " .. log) - 1, new)
end

-- Likewise, at byte `at` of the batch that begins at `offset`.
function M.set_in_batch(broker, topic, partition, offset, at, bytes)
  local log = stem(broker, topic, partition) .. ".log"
  return overwrite(log, find_batch(log, offset) + at, bytes)
end

-- Like set_in_batch, but the batch gets the checksum of what it then holds.
function M.set_with_checksum(broker, topic, partition, offset, at, bytes)
  local log = stem(broker, topic, partition) .. ".log"
  local start, batch = find_batch(log, offset)
  local checksum_at = M.MAGIC_BYTE + 1
  local covered = batch:sub(checksum_at + 4 + 1, at) .. bytes .. batch:sub(at + #bytes + 1)
  return overwrite(log, start + checksum_at, checksum(CRC32C, covered) .. covered)
end

-- Drops the batch that begins at `offset`, and all after it, as a power cut can.
function M.cut(broker, topic, partition, offset)
  local path = stem(broker, topic, partition)
  local descriptor = assert(uv.fs_open(path .. ".log", "r+", 0))
  assert(uv.fs_ftruncate(descriptor, (find_batch(path .. ".log", offset))))
  assert(uv.fs_close(descriptor))
  assert(os.remove(path .. ".index")) -- The broker then recovers the segment.
end

return M
