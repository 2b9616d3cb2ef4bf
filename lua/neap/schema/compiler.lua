---Turns a schema into closures in two passes: the first compiles each subschema and notes its
---`$id`, and the second links each `$ref` to one of them.

local errors = require "neap.errors"
local keywords = require "neap.schema.keywords"
local uri = require "neap.schema.uri"
local values = require "neap.schema.values"

local kind_of = values.kind

local M = {}

local REF_DEPTH_MAX = 1000

---What the closures of one schema share while they check one value.
---@class neap.schema.Run
---@field depth integer Of `$ref`s.
---@field undecided string? Why there is no answer. A fault would not do: `not` would invert it.

---One subschema.
---@class neap.schema.Node
---@field schema any
---@field base string The address that its references are relative to.
---@field location string For messages.
---@field check neap.schema.Check
---@field aliases neap.schema.Node[] Those that it applies to the very same value.
---@field target neap.schema.Node? Of its `$ref`.

---@class neap.schema.Compiler
---@field documents table<string, any> Those passed in, by address.
---@field named table<string, neap.schema.Node> By address, "#" and anchor.
---@field nodes table<string, table<any, neap.schema.Node>> By base and schema.
---@field referrers neap.schema.Node[]
---@field open table<table, true> The schemas around the one being compiled.
---@field run neap.schema.Run
local Compiler = {}
Compiler.__index = Compiler

---One keyword of one subschema, as the keyword's builder sees it.
---@class neap.schema.Site
---@field schema table
---@field run neap.schema.Run
---@field package compiler neap.schema.Compiler
---@field package node neap.schema.Node
---@field package location string
local Site = {}
Site.__index = Site

---@param location string
---@param format string
---@param ... any
---@return any
local function refuse(location, format, ...)
  return errors.raise("neap.schema: %s %s", location, format:format(...))
end

---Raises.
---@param format string
---@param ... any
---@return any
function Site:refuse(format, ...)
  return refuse(self.location, format, ...)
end

---In a schema, an empty table serves as an array too.
---@param value any
---@param kind neap.schema.Kind
---@return any value
function Site:expect(value, kind)
  local found = kind_of(value)
  if found ~= kind and not (kind == "array" and found == "object" and next(value) == nil) then
    self:refuse("needs a value of the type %s, got %s", kind, errors.show(value))
  end
  return value
end

---@param list any
---@return any[] list
function Site:filled(list)
  return #self:expect(list, "array") > 0 and list or self:refuse("cannot be empty")
end

---@param object any
---@return string[] keys In order.
function Site:keys(object)
  local keys = {}
  for key in pairs(values.with_nulls(self:expect(object, "object"))) do
    keys[#keys + 1] = self:expect(key, "string")
  end
  table.sort(keys)
  return keys
end

---@package
---@param schema any
---@param key? string|integer
---@return neap.schema.Node
function Site:compile(schema, key)
  local step = type(key) == "number" and key - 1 or key
  local location = step and self.location .. "/" .. step or self.location
  return self.compiler:compile(schema, self.node.base, location)
end

---Compiles a subschema for some part of the value.
---@param schema any
---@param key? string|integer Where it is in the keyword's argument.
---@return neap.schema.Check
function Site:child(schema, key)
  return self:compile(schema, key).check
end

---Compiles a subschema for the value itself.
---@param schema any
---@param key? string|integer
---@return neap.schema.Check
function Site:alias(schema, key)
  local node = self:compile(schema, key)
  table.insert(self.node.aliases, node)
  return node.check
end

---Like `alias`, for the argument of another keyword, which may be absent.
---@param name string
---@return neap.schema.Check
function Site:sibling(name)
  local schema = self.schema[name]
  return self.compiler:site(self.node, name):alias(schema == nil or schema)
end

---@param node neap.schema.Node
---@param name string
---@return neap.schema.Site
function Compiler:site(node, name)
  local site = { compiler = self, node = node, schema = node.schema, run = self.run }
  site.location = node.location .. "/" .. name
  return setmetatable(site, Site)
end

local function accept() end

local function reject()
  return { "is not allowed" }
end

---@param node neap.schema.Node
---@return neap.schema.Check
function Compiler:compile_keywords(node)
  local checks, kinds, schema = {}, {}, values.with_nulls(node.schema)
  for _, keyword in ipairs(keywords) do
    local argument = schema[keyword.name]
    local check = argument ~= nil and keyword.build(argument, self:site(node, keyword.name))
    if check then
      checks[#checks + 1], kinds[#checks + 1] = check, keyword.kind or false
    end
  end
  if #checks == 1 and not kinds[1] then
    return checks[1]
  end
  return function(value, kind)
    for i = 1, #checks do
      local fault = (kinds[i] == kind or not kinds[i]) and checks[i](value, kind)
      if fault then
        return fault
      end
    end
  end
end

---In draft 7, the keywords beside a `$ref` say nothing of the value.
---@param node neap.schema.Node
---@return neap.schema.Check
function Compiler:compile_reference(node)
  self:site(node, "$ref"):expect(node.schema["$ref"], "string")
  self:compile_keywords(node) -- For the definitions among them.
  node.aliases = {}
  table.insert(self.referrers, node)
  local run = self.run
  return function(value, kind)
    if run.depth == REF_DEPTH_MAX then
      run.undecided = "is nested too deeply, or contains itself"
    end
    if run.undecided then
      return reject()
    end
    run.depth = run.depth + 1
    local fault = node.target.check(value, kind)
    run.depth = run.depth - 1
    return fault
  end
end

---@param schema any
---@param base string
---@param location string
---@return neap.schema.Node
function Compiler:compile(schema, base, location)
  local node = { schema = schema, base = base, location = location, aliases = {}, check = accept }
  if type(schema) == "boolean" then
    node.check = schema and accept or reject
    return node
  elseif kind_of(schema) ~= "object" then
    refuse(location, "must be a schema (an object or a boolean), got %s", errors.show(schema))
  elseif self.open[schema] then
    refuse(location, 'contains itself; use "$ref" for that')
  end
  self.nodes[base] = self.nodes[base] or {}
  if self.nodes[base][schema] then
    return self.nodes[base][schema]
  end
  self.nodes[base][schema] = node

  local is_reference = schema["$ref"] ~= nil
  if schema["$id"] ~= nil and not is_reference then
    local anchor
    node.base, anchor = uri.resolve(base, self:site(node, "$id"):expect(schema["$id"], "string"))
    self.named[node.base .. "#" .. anchor] = node
  end
  self.open[schema] = true
  node.check = is_reference and self:compile_reference(node) or self:compile_keywords(node)
  self.open[schema] = nil
  return node
end

---@param address string
---@param schema any
---@return neap.schema.Node
function Compiler:compile_document(address, schema)
  local draft = type(schema) == "table" and schema["$schema"]
  if type(draft) == "string" and draft:find("json-schema.org/draft/", 1, true) then
    -- Its newer keywords would be passed over, and bad values with them.
    refuse(address .. "#/$schema", "names %s, but only draft 7 is supported", errors.show(draft))
  end
  local node = self:compile(schema, address, address .. "#")
  self.named[address .. "#"] = node
  self.named[node.base .. "#"] = self.named[node.base .. "#"] or node
  return node
end

---Follows a JSON Pointer, which may lead where no keyword does.
---@param root neap.schema.Node
---@param pointer string
---@return neap.schema.Node?
function Compiler:follow(root, pointer)
  local schema, base = root.schema, root.base
  for token in pointer:gmatch("/([^/]*)") do
    if type(schema) ~= "table" then
      return nil
    elseif schema ~= root.schema and type(schema["$id"]) == "string" and not schema["$ref"] then
      base = uri.resolve(base, schema["$id"])
    end
    local index = kind_of(schema) == "array" and token:find("^%d+$") and tonumber(token) + 1
    schema = schema[index or token:gsub("~[01]", { ["~0"] = "~", ["~1"] = "/" })]
  end
  return schema ~= nil and self:compile(schema, base, root.location .. pointer) or nil
end

---@param node neap.schema.Node
---@return neap.schema.Node
function Compiler:find_target(node)
  local reference, site = node.schema["$ref"], self:site(node, "$ref")
  local address, fragment = uri.resolve(node.base, reference)
  local root = self.named[address .. "#"]
  if not root and self.documents[address] == nil then
    site:refuse('names "%s", which is never fetched; pass it in the option "documents"', address)
  end
  root = root or self:compile_document(address, self.documents[address])
  return fragment == "" and root
    or fragment:sub(1, 1) == "/" and self:follow(root, fragment)
    or self.named[root.base .. "#" .. fragment]
    or site:refuse("names %s, which does not exist", errors.show(reference))
end

---@param node neap.schema.Node
---@param states table<neap.schema.Node, "open"|"done">
local function refuse_loops(node, states)
  if states[node] == "open" then
    refuse(node.location, "leads back to itself without moving on to a part of the value")
  elseif not states[node] then
    states[node] = "open"
    for _, alias in ipairs(node.aliases) do
      refuse_loops(alias, states)
    end
    states[node] = "done"
  end
end

---Raises for a bad schema.
---@param schema any
---@param documents table<string, any>
---@return neap.schema.Check
---@return neap.schema.Run
function M.compile(schema, documents)
  local compiler = setmetatable({
    documents = documents,
    named = {},
    nodes = {},
    referrers = {},
    open = {},
    run = { depth = 0 },
  }, Compiler)
  local root = compiler:compile_document("", schema)
  for _, node in ipairs(compiler.referrers) do -- The list grows as documents are drawn in.
    node.target = compiler:find_target(node)
    node.aliases = { node.target }
  end
  local states = {}
  for _, node in ipairs(compiler.referrers) do
    refuse_loops(node, states)
  end
  return root.check, compiler.run
end

return M
