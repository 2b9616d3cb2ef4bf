-- The records in tests/vectors, ready to produce, and exact comparison of JSON.

local json = require("dkjson")
local tablex = require("pl.tablex")

local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

local function from_base64(text)
  local bytes, bits, count = {}, 0, 0
  for digit in text:gmatch("[^=]") do
    bits, count = bits % 256 * 64 + BASE64:find(digit, 1, true) - 1, count + 6
    if count >= 8 then
      count = count - 8
      table.insert(bytes, string.char(math.floor(bits / 2 ^ count) % 256))
    end
  end
  return table.concat(bytes)
end

-- Decodes JSON into a form that tells [] from {}, keeps nulls, and does not round long integers.
local function exact(text)
  local function tag(value)
    if value == json.null then
      return "<null>"
    elseif type(value) == "table" then
      return { [getmetatable(value).__jsontype] = tablex.map(tag, setmetatable(value, nil)) }
    end
    return value
  end
  local long_integer = "([:,%[]%s*)(%-?" .. ("%d"):rep(16) .. "%d*)%f[^%d.eE]"
  return tag((json.decode(text:gsub(long_integer, '%1"<integer %2>"'), 1, json.null)))
end

local function load_vectors(name)
  local vectors = {}
  for line in io.lines("tests/vectors/" .. name) do
    local vector = json.decode(line, 1, nil, nil)
    vector.exact = exact(line).object
    vector.record = {
      key = vector.key or vector.key_base64 and from_base64(vector.key_base64),
      value = vector.value_base64 and from_base64(vector.value_base64),
      headers = vector.headers,
    }
    table.insert(vectors, vector)
  end
  assert(#vectors > 0, name .. " is empty")
  return vectors
end

return { load = load_vectors, exact = exact, from_base64 = from_base64 }
