---The keywords of draft 7. Each checks its argument, and makes a closure that checks values.

local check = require "neap.check"
local errors = require "neap.errors"
local formats = require "neap.schema.formats"
local json = require "neap.host.json"
local numbers = require "neap.number"
local regex = require "neap.host.regex"
local values = require "neap.schema.values"

local kind_of, identity, with_nulls = values.kind, values.identity, values.with_nulls
local compare = numbers.compare

---The cause, then the keys that lead to the value, innermost first.
---@alias neap.schema.Fault (string|integer)[]

---Returns nothing for a valid value.
---@alias neap.schema.Check fun(value: any, kind: neap.schema.Kind): neap.schema.Fault?

---@class neap.schema.Keyword
---@field name string
---@field kind neap.schema.Kind? The only kind of value that it speaks of.
---@field build fun(argument: any, site: neap.schema.Site): neap.schema.Check?

---In the order in which they are checked.
---@type neap.schema.Keyword[]
local M = {}

---@param name string
---@param kind neap.schema.Kind?
---@param build fun(argument: any, site: neap.schema.Site): neap.schema.Check?
local function keyword(name, kind, build)
  M[#M + 1] = { name = name, kind = kind, build = build }
end

---Checks a member of an array or an object.
---@param member_check neap.schema.Check
---@param member any
---@param key string|integer
---@return neap.schema.Fault?
local function descend(member_check, member, key)
  local fault = member_check(with_nulls(member), kind_of(member))
  if fault then
    fault[#fault + 1] = key
  end
  return fault
end

---@param value any A part of the schema.
---@return string
local function quote(value)
  local text = json.encode(value) or errors.show(value)
  return #text <= 200 and text or "what the schema gives"
end

---@param source any
---@param site neap.schema.Site
---@return fun(text: any): boolean
local function matcher(source, site)
  local compiled, err = regex.compile(site:expect(source, "string"))
  if not compiled then
    return site:refuse("has the bad pattern %s: %s", errors.show(source), err)
  end
  local run = site.run
  return function(text)
    if run.undecided then
      return false
    end
    local is_match, cause = regex.test(compiled, tostring(text))
    if is_match == nil then
      run.undecided = ("cannot be checked against the pattern %s: %s"):format(quote(source), cause)
    end
    return is_match == true
  end
end

-- Any value

local TYPES = {
  null = "null",
  boolean = "a boolean",
  integer = "an integer",
  number = "a number",
  string = "a string",
  array = "an array",
  object = "an object",
}

keyword("type", nil, function(argument, site)
  local allowed, names = {}, {}
  for i, name in ipairs(type(argument) == "table" and site:filled(argument) or { argument }) do
    names[i] = TYPES[name]
      or site:refuse("cannot be %s %s", errors.show(name), check.suggest(name, TYPES))
    allowed[name] = true
  end
  local cause = "must be " .. table.concat(names, " or ") .. ", not "
  return function(value, kind)
    if not (allowed[kind] or (kind == "number" and allowed.integer and values.is_whole(value))) then
      return { cause .. (TYPES[kind] or "something that JSON cannot hold") }
    end
  end
end)

---@param choices any[]
---@param cause string
---@return neap.schema.Check
local function among(choices, cause)
  local allowed = {}
  for _, choice in ipairs(choices) do
    allowed[identity(choice)] = true
  end
  return function(value)
    return not allowed[identity(value)] and { cause } or nil
  end
end

keyword("const", nil, function(argument)
  return among({ argument }, "must be " .. quote(argument))
end)

keyword("enum", nil, function(argument, site)
  return among(site:expect(argument, "array"), "must be one of " .. quote(argument))
end)

-- Numbers

for _, bound in ipairs {
  { "minimum", "at least", { [0] = true, [1] = true } },
  { "maximum", "at most", { [0] = true, [-1] = true } },
  { "exclusiveMinimum", "more than", { [1] = true } },
  { "exclusiveMaximum", "less than", { [-1] = true } },
} do
  local name, relation, orders = unpack(bound --[[@as any[] ]])
  keyword(name, "number", function(limit, site)
    local cause = ("must be %s %s"):format(relation, quote(site:expect(limit, "number")))
    return function(value)
      return not orders[compare(value, limit)] and { cause } or nil
    end
  end)
end

keyword("multipleOf", "number", function(divisor, site)
  if site:expect(divisor, "number") <= 0 then
    site:refuse("must be more than 0")
  end
  local cause = "must be a multiple of " .. quote(divisor)
  return function(value)
    return not values.is_multiple(value, divisor) and { cause } or nil
  end
end)

-- Sizes

---@param members table
---@return integer
local function count_members(members)
  local count = 0
  for _ in pairs(members) do
    count = count + 1
  end
  return count
end

for _, size in ipairs {
  { "Length", "string", "character", "characters", values.length },
  { "Items", "array", "item", "items", count_members },
  { "Properties", "object", "property", "properties", count_members },
} do
  local suffix, kind, one, many, measure = unpack(size --[[@as any[] ]])
  for _, side in ipairs { { "min", "least", -1 }, { "max", "most", 1 } } do
    local prefix, relation, beyond = unpack(side)
    keyword(prefix .. suffix, kind, function(limit, site)
      if site:expect(limit, "number") < 0 or not values.is_whole(limit) then
        site:refuse("must be a whole number from 0, got %s", errors.show(limit))
      end
      local unit = limit == 1 and one or many
      local cause = ("must have at %s %s %s"):format(relation, quote(limit), unit)
      return function(value)
        return compare(measure(value), limit) == beyond and { cause } or nil
      end
    end)
  end
end

-- Strings

keyword("format", "string", function(name, site)
  local test = formats[site:expect(name, "string")]
  return test
    and function(value)
      return not test(value) and { "must have the format " .. name } or nil
    end
end)

keyword("pattern", "string", function(source, site)
  local matches = matcher(source, site)
  local cause = "must match the pattern " .. quote(source)
  return function(value)
    return not matches(value) and { cause } or nil
  end
end)

-- Arrays

---@param item_check neap.schema.Check
---@param first integer
---@return neap.schema.Check
local function each_item(item_check, first)
  return function(items)
    for i = first, #items do
      local fault = descend(item_check, items[i], i)
      if fault then
        return fault
      end
    end
  end
end

keyword("items", "array", function(argument, site)
  if kind_of(argument) ~= "array" then
    return each_item(site:child(argument), 1)
  end
  local checks = {}
  for i, schema in ipairs(argument) do
    checks[i] = site:child(schema, i)
  end
  return function(items)
    for i = 1, math.min(#items, #checks) do
      local fault = descend(checks[i], items[i], i)
      if fault then
        return fault
      end
    end
  end
end)

keyword("additionalItems", "array", function(schema, site)
  local item_check, items = site:child(schema), site.schema.items
  return kind_of(items) == "array" and each_item(item_check, #items + 1) or nil
end)

keyword("contains", "array", function(schema, site)
  local item_check = site:child(schema)
  return function(items)
    for _, item in ipairs(items) do
      if not item_check(with_nulls(item), kind_of(item)) then
        return nil
      end
    end
    return { 'must have an item that fits "contains"' }
  end
end)

keyword("uniqueItems", "array", function(is_on, site)
  if not site:expect(is_on, "boolean") then
    return nil
  end
  return function(items)
    local seen = {}
    for i, item in ipairs(items) do
      local text = identity(item)
      if seen[text] then
        return { "repeats an earlier item", i }
      end
      seen[text] = true
    end
  end
end)

-- Objects

---@param argument any
---@param site neap.schema.Site
---@param cause string
---@return neap.schema.Check
local function requiring(argument, site, cause)
  local names = {}
  for i, name in ipairs(site:expect(argument, "array")) do
    names[i] = site:expect(name, "string")
  end
  return function(object)
    for _, name in ipairs(names) do
      if rawequal(object[name], nil) then
        return { cause, name }
      end
    end
  end
end

keyword("required", "object", function(argument, site)
  return requiring(argument, site, "is required")
end)

keyword("properties", "object", function(schemas, site)
  local names, checks = site:keys(schemas), {}
  for i, name in ipairs(names) do
    checks[i] = site:child(schemas[name], name)
  end
  return function(object)
    for i, name in ipairs(names) do
      local fault = not rawequal(object[name], nil) and descend(checks[i], object[name], name)
      if fault then
        return fault
      end
    end
  end
end)

---@param find_fault fun(name: string, member: any): neap.schema.Fault|false|nil
---@return neap.schema.Check
local function each_member(find_fault)
  return function(object)
    for name, member in pairs(object) do
      local fault = find_fault(name, member)
      if fault then
        return fault
      end
    end
  end
end

keyword("patternProperties", "object", function(schemas, site)
  local rules = {}
  for i, source in ipairs(site:keys(schemas)) do
    rules[i] = { matches = matcher(source, site), check = site:child(schemas[source], source) }
  end
  return each_member(function(name, member)
    for _, rule in ipairs(rules) do
      local fault = rule.matches(name) and descend(rule.check, member, name)
      if fault then
        return fault
      end
    end
  end)
end)

keyword("additionalProperties", "object", function(schema, site)
  local member_check, declared, matchers = site:child(schema), {}, {}
  for name in pairs(site.schema.properties or {}) do
    declared[name] = true
  end
  for source in pairs(site.schema.patternProperties or {}) do
    matchers[#matchers + 1] = matcher(source, site)
  end
  return each_member(function(name, member)
    local is_declared = declared[name]
    for _, matches in ipairs(matchers) do
      is_declared = is_declared or matches(name)
    end
    return not is_declared and descend(member_check, member, name)
  end)
end)

keyword("propertyNames", "object", function(schema, site)
  local name_check = site:child(schema)
  return each_member(function(name)
    local fault = name_check(name, kind_of(name))
    return fault and { "has a name that " .. fault[1], name }
  end)
end)

keyword("dependencies", "object", function(rules, site)
  local names, checks = site:keys(rules), {}
  for i, name in ipairs(names) do
    checks[i] = kind_of(rules[name]) == "array"
        and requiring(rules[name], site, "is required along with " .. quote(name))
      or site:alias(rules[name], name)
  end
  return function(object, kind)
    for i, name in ipairs(names) do
      local fault = not rawequal(object[name], nil) and checks[i](object, kind)
      if fault then
        return fault
      end
    end
  end
end)

-- Combinations

---@param schemas any
---@param site neap.schema.Site
---@return neap.schema.Check[]
local function alternatives(schemas, site)
  local checks = {}
  for i, schema in ipairs(site:filled(schemas)) do
    checks[i] = site:alias(schema, i)
  end
  return checks
end

keyword("allOf", nil, function(schemas, site)
  local checks = alternatives(schemas, site)
  return function(value, kind)
    for _, one in ipairs(checks) do
      local fault = one(value, kind)
      if fault then
        return fault
      end
    end
  end
end)

keyword("anyOf", nil, function(schemas, site)
  local checks = alternatives(schemas, site)
  return function(value, kind)
    for _, one in ipairs(checks) do
      if not one(value, kind) then
        return nil
      end
    end
    return { 'fits no schema of "anyOf"' }
  end
end)

keyword("oneOf", nil, function(schemas, site)
  local checks = alternatives(schemas, site)
  return function(value, kind)
    local count = 0
    for _, one in ipairs(checks) do
      count = count + (one(value, kind) and 0 or 1)
    end
    return count ~= 1 and { ('must fit one schema of "oneOf", but fits %d'):format(count) } or nil
  end
end)

keyword("not", nil, function(schema, site)
  local forbidden = site:alias(schema)
  return function(value, kind)
    return not forbidden(value, kind) and { 'must not fit the schema of "not"' } or nil
  end
end)

keyword("if", nil, function(schema, site)
  local condition = site:alias(schema)
  local consequence, alternative = site:sibling("then"), site:sibling("else")
  return function(value, kind)
    return (condition(value, kind) and alternative or consequence)(value, kind)
  end
end)

-- These check no value themselves, but may hold mistakes, and schemas that `$ref` names.

for _, name in ipairs { "then", "else" } do
  keyword(name, nil, function(schema, site)
    site:child(schema)
  end)
end

keyword("definitions", nil, function(schemas, site)
  for _, name in ipairs(site:keys(schemas)) do
    site:child(schemas[name], name)
  end
end)

return M
