-- The JSON Schema Test Suite for draft 7, from Debian's package.

local lfs = require "lfs"
local neap = require "neap"

local SUITE = "/usr/share/json-schema-test-suite/"
local PYTHON = "/usr/lib/python3/dist-packages/"
local META_SCHEMA = PYTHON .. "jsonschema_specifications/schemas/draft7/metaschema.json"
if not lfs.attributes(META_SCHEMA) then
  META_SCHEMA = PYTHON .. "jsonschema/schemas/draft7.json" -- On Debian 12.
end

-- docs/validation.md lists these as not checked.
local LEFT_OUT = {
  ["optional/content.json"] = true,
  ["optional/ecmascript-regex.json"] = true,
  ["optional/format/idn-email.json"] = true,
  ["optional/format/idn-hostname.json"] = true,
}

local function read(path)
  local file = assert(io.open(path))
  local text = file:read("*a")
  file:close()
  return text
end

local function files_in(root, folder, found)
  for name in lfs.dir(root .. folder) do
    if name:find("%.json$") then
      found[folder .. name] = read(root .. folder .. name)
    elseif not name:find("^%.") then
      files_in(root, folder .. name .. "/", found)
    end
  end
  return found
end

local documents = { ["http://json-schema.org/draft-07/schema#"] = read(META_SCHEMA) }
for path, text in pairs(files_in(SUITE .. "remotes/", "", {})) do
  documents["http://localhost:1234/" .. path] = text
end

local files = files_in(SUITE .. "tests/draft7/", "", {})
assert(files["ref.json"], "the suite is incomplete")
for path, text in pairs(files) do
  for _, group in ipairs(LEFT_OUT[path] and {} or assert(neap.json.decode(text))) do
    for _, case in ipairs(group.tests) do
      it(("%s: %s: %s"):format(path, group.description, case.description), function()
        local data = neap.json.exact(case, "data")
        local ok, err = neap.schema(group.schema, { documents = documents }):validate(data)
        assert.equal(case.valid, ok == true, err)
      end)
    end
  end
end
