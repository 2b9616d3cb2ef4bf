---JSON Schema, draft 7. docs/validation.md is the manual.

local check = require "neap.check"
local errors = require "neap.errors"
local json = require "neap.host.json"
local uri = require "neap.schema.uri"
local values = require "neap.schema.values"

local M = {}

---@class neap.Schema
---@field package _check neap.schema.Check
---@field package _run neap.schema.Run
local Schema = {}
Schema.__index = Schema

---@param fault neap.schema.Fault
---@return string
local function path_of(fault)
  local path = "$"
  for i = #fault, 2, -1 do
    local key = fault[i]
    if type(key) == "string" and #key <= 60 and key:find("^[%a_][%w_]*$") then
      path = path .. "." .. key
    else
      path = ("%s[%s]"):format(path, errors.show(type(key) == "number" and key - 1 or key))
    end
  end
  return path
end

---Checks a value, and stops at its first fault.
---@param value any As `neap.json.decode` gives it.
---@return true? ok
---@return string? err The path and the cause, as in "$.user.id: is required". It quotes no value.
function Schema:validate(value)
  if getmetatable(self) ~= Schema then
    errors.raise("call it with a colon, as in schema:validate(value)")
  end
  local run = self._run
  run.depth, run.undecided = 0, nil
  local fault = self._check(values.with_nulls(value), values.kind(value))
  if fault or run.undecided then
    return nil, ("%s: %s"):format(path_of(fault or {}), run.undecided or fault and fault[1])
  end
  return true
end

---@param name string
---@param schema any
---@return any
local function decoded(name, schema)
  if type(schema) ~= "string" then
    return schema
  end
  local value, err = json.decode(schema)
  if err then
    errors.raise("neap.schema: %s: %s", name, err)
  end
  return value
end

---@alias neap.JsonSchema table|boolean|string A string is JSON text.

---Compiles a schema, and raises if it is a bad one. Do it once, while the script loads.
---@param schema neap.JsonSchema
---@param options? { documents: table<string, neap.JsonSchema>? } What `$ref` may name, by address.
---@return neap.Schema
function M.schema(schema, options)
  options = options == nil and {} or options --[[@as table]]
  check.options("neap.schema", options, { documents = true })
  local documents = {}
  for address, document in pairs(check.type("documents", options.documents or {}, "table")) do
    check.text("documents: each key", address)
    documents[uri.resolve("", address)] = decoded(address, document)
  end
  local compiler = require "neap.schema.compiler" -- It is large, and each collection visits it.
  local root_check, run = compiler.compile(decoded("the schema", schema), documents)
  return setmetatable({ _check = root_check, _run = run }, Schema)
end

return M
