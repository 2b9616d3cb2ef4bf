---The scripts' own metrics. The host holds their values, which therefore outlast a reload.

local check = require "neap.check"
local errors = require "neap.errors"
local host = require "neap.host"
local native = require "neap.host.metrics"
local numbers = require "neap.number"
local str = require("neap.value").str

local raise, show = errors.raise, errors.show

---@class neap.metrics
local M = {}

---@class neap.MetricOptions
---@field help? string What it measures.
---@field labels? string[] The names of its labels.

---@class neap.HistogramOptions: neap.MetricOptions
---@field buckets? number[] Upper bounds, rising. By default they suit 5 ms to 10 s, in seconds.

---@alias neap.Labels table<string, string|number|boolean>

local OPTIONS = { help = true, labels = true }
local HISTOGRAM_OPTIONS = { help = true, labels = true, buckets = true }
local BUCKETS = { 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10 }
local HELP_BYTES_MAX = 1024
local NONE = {}

---The label that neap itself gives each kind.
local OWN_LABEL = { gauge = "worker", histogram = "le" }

---@class neap.Metric
---@field package name string
---@field package shape string
---@field package labels string[]
---@field package is_label table<string, true>
---@field package values string[] Room for the labels' values, so that a call makes no table.

---@class neap.Counter: neap.Metric
local Counter = {}
Counter.__index = Counter

---@class neap.Gauge: neap.Metric
local Gauge = {}
Gauge.__index = Gauge

---@class neap.Histogram: neap.Metric
local Histogram = {}
Histogram.__index = Histogram

---@type table<string, neap.Metric>
local defined = {}

---@param number any
---@return boolean
local function is_finite(number)
  return type(number) == "number" and number > -math.huge and number < math.huge
end

---@param metric neap.Metric
---@param class table
---@param call string
---@param number any
---@param labels any
local function record(metric, class, call, number, labels)
  if getmetatable(metric) ~= class then
    raise("call it with a colon, as in %s(1)", call)
  end
  local name, values = metric.name, metric.values
  if type(number) == "cdata" then
    number = numbers.tonumber(number) or number -- A metric is a double, so this may round.
  end
  if not is_finite(number) then
    raise("%s: the value must be a finite number, got %s", name, show(number))
  elseif class == Counter and number < 0 then
    raise("%s: a counter cannot go down, got %s; use a gauge", name, show(number))
  elseif labels ~= nil and type(labels) ~= "table" then
    raise('%s: the labels must be a table such as { name = "value" }, got %s', name, show(labels))
  end
  labels = labels or NONE
  for label in pairs(labels) do
    if not metric.is_label[label] then
      local remedy = #metric.labels > 0 and check.suggest(label, metric.is_label)
        or "(name it in `labels` where the metric is defined)"
      raise("%s has no label %s %s", name, show(label), remedy)
    end
  end
  for i, label in ipairs(metric.labels) do
    local given = labels[label]
    local kind = type(given)
    if kind ~= "string" and kind ~= "number" and kind ~= "boolean" and kind ~= "cdata" then
      raise("%s: the label %s needs text, a number or a boolean, got %s", name, label, show(given))
    end
    values[i] = kind == "string" and given or str(given)
  end
  native.record(name, metric.shape, number, values)
end

---@param amount? number 1 by default. Never negative.
---@param labels? neap.Labels
---@overload fun(self: neap.Counter, labels: neap.Labels)
function Counter:inc(amount, labels)
  if type(amount) == "table" and labels == nil then
    record(self, Counter, "counter:inc", 1, amount)
  else
    record(self, Counter, "counter:inc", amount == nil and 1 or amount, labels)
  end
end

---@param value number
---@param labels? neap.Labels
function Gauge:set(value, labels)
  record(self, Gauge, "gauge:set", value, labels)
end

---@param value number
---@param labels? neap.Labels
function Histogram:observe(value, labels)
  record(self, Histogram, "histogram:observe", value, labels)
end

---@param what string
---@param name any
local function check_name(what, name)
  local ok, err = native.check_name(check.text(("a %s's name"):format(what), name))
  if not ok then
    raise("a %s cannot be called %s: %s", what, show(name), err)
  end
end

---@param kind string
---@param labels any
---@return table<string, true>
local function check_labels(kind, labels)
  check.list("labels", check.type("labels", labels, "table"))
  if #labels > native.labels_max then
    raise("a metric can have %d labels, got %d", native.labels_max, #labels)
  end
  local is_label = {}
  for _, label in ipairs(labels) do
    check_name("label", label)
    if is_label[label] then
      raise("labels has %s twice; remove one", show(label))
    elseif label == OWN_LABEL[kind] then
      raise("neap gives every %s the label %s; choose another name", kind, show(label))
    elseif native.is_common_label(label) then
      raise("--metric-label gives every metric the label %s; choose another name", show(label))
    end
    is_label[label] = true
  end
  return is_label
end

---@param buckets any
---@return number[]
local function check_buckets(buckets)
  check.list("buckets", check.type("buckets", buckets, "table"))
  if #buckets == 0 or #buckets > native.buckets_max then
    raise("a histogram can have from 1 to %d buckets, got %d", native.buckets_max, #buckets)
  end
  for i, bound in ipairs(buckets) do
    if not is_finite(bound) then
      raise("buckets must be finite numbers, got %s; neap adds the one for +Inf", show(bound))
    elseif i > 1 and bound <= buckets[i - 1] then
      raise("buckets must rise, but %s follows %s", show(bound), show(buckets[i - 1]))
    end
  end
  return buckets
end

---@param help any
---@return string
local function check_help(help)
  if #check.text("help", help) > HELP_BYTES_MAX then
    raise("help can have %d bytes, got %d", HELP_BYTES_MAX, #help)
  end
  return host.clean_text(help)
end

---@param kind string
---@param class table
---@param name any
---@param options any
---@return any
local function define(kind, class, name, options)
  if options == nil and getmetatable(defined[name]) == class then
    return defined[name]
  end
  check_name("metric", name)
  if name:find("^neap_") then
    raise("a metric cannot be called %s: names that begin with neap_ are neap's own", show(name))
  end
  options = options == nil and NONE or options
  check.options(
    "neap.metrics." .. kind,
    options,
    class == Histogram and HISTOGRAM_OPTIONS or OPTIONS
  )

  local help = options.help == nil and "Defined by the scripts." or check_help(options.help)
  local is_label = check_labels(kind, options.labels == nil and NONE or options.labels)
  local labels = check.sorted_keys(is_label)
  local buckets = class ~= Histogram and NONE
    or options.buckets == nil and BUCKETS
    or check_buckets(options.buckets)
  local shape, err = native.define(name, kind, help, table.concat(labels, ","), buckets)
  local metric = {
    name = name,
    shape = shape or raise("%s", err),
    labels = labels,
    is_label = is_label,
    values = {},
  }
  defined[name] = setmetatable(metric, class)
  return metric
end

---A number that only rises, summed over the host's workers.
---@param name string By convention it ends in `_total`.
---@param options? neap.MetricOptions Give them in one place; elsewhere the name is enough.
---@return neap.Counter
function M.counter(name, options)
  return define("counter", Counter, name, options)
end

---A level. Each worker has its own, under the label `worker`.
---@param name string
---@param options? neap.MetricOptions Give them in one place; elsewhere the name is enough.
---@return neap.Gauge
function M.gauge(name, options)
  return define("gauge", Gauge, name, options)
end

---Counts of values by their size, summed over the host's workers.
---@param name string
---@param options? neap.HistogramOptions Give them in one place; elsewhere the name is enough.
---@return neap.Histogram
function M.histogram(name, options)
  return define("histogram", Histogram, name, options)
end

return M
