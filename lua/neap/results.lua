---What the results of neap's own calls mean when a handler returns them, as in
---`return neap.http.post(...)`.

local disposition = require "neap.disposition"
local task = require "neap.task"

local M = {}

---What the calls of one attempt have returned. It is kept in the handler's context.
---@class neap.Results
---@field attempt any The context's first item, since a context may be used again.
---@field successes table<any, true>
---@field all neap.AllResults? Of its latest `neap.all`.

---@class neap.AllResults
---@field count integer
---@field values any[]
---@field errs table<integer, any>?
---@field nested table<integer, neap.AllResults> Of the functions that returned a `neap.all`.

---A Retry-After below the first would use the attempts up at once, and so the back-off applies. One
---above the second is more likely a mistake than a plan.
local RETRY_AFTER_SECONDS_MIN, RETRY_AFTER_SECONDS_MAX = 1, 24 * 3600

---Of a longer string only this much is kept, so that a handler can read more than it could hold.
local TEXT_BYTES_MAX = 256

local WEAK_KEYS = { __mode = "k" }

---The request that each response answered. Responses stay plain tables.
---@type table<neap.HttpResponse, string>
local requests = setmetatable({}, WEAK_KEYS)

---@return neap.Results?
local function noted()
  local context = task.context
  local results = context and rawget(context, 3)
  return context and results and results.attempt == context[1] and results or nil
end

---@return neap.Results? results Nil outside a handler.
local function notes()
  local context, results = task.context, noted()
  if context and not results then
    results = { attempt = context[1], successes = setmetatable({}, WEAK_KEYS) }
    rawset(context, 3, results)
  end
  return results
end

---@param result any
---@return any
local function key_of(result)
  return type(result) == "string" and result:sub(1, TEXT_BYTES_MAX) or result
end

---Notes what a call that succeeded is returning, which acks if the running handler returns it.
---@generic T
---@param result T
---@return T
function M.success(result)
  local results = notes()
  if results then
    results.successes[key_of(result)] = true
  end
  return result
end

---@param response neap.HttpResponse
---@param request string Its method and origin, which hold no secret.
---@return neap.HttpResponse
function M.response(response, request)
  requests[response] = request
  return response
end

---Notes what `neap.all` is returning, or with nil that it has yet to.
---@param all neap.AllResults?
function M.all(all)
  local results = notes()
  if results then
    results.all = all
  end
end

---@param response neap.HttpResponse
---@return neap.Disposition
local function judge_response(response)
  local status, wait = tonumber(response.status) or 0, tonumber(response.retry_after) or 0
  if status >= 200 and status < 300 then
    return disposition.ack()
  end
  local reason = ("%s answered %s"):format(requests[response], status)
  if status ~= 408 and status ~= 429 and status < 500 then
    return disposition.reject(reason)
  end
  local delay = wait >= RETRY_AFTER_SECONDS_MIN and math.min(wait, RETRY_AFTER_SECONDS_MAX) or nil
  return disposition.retry { reason = reason, delay = delay }
end

---The disposition that a value stands for, if one of neap's calls returned it.
---@param result any
---@return neap.Disposition?
function M.judge(result)
  if requests[result] then
    return judge_response(result)
  end
  local results = noted()
  return results and results.successes[key_of(result)] and disposition.ack() or nil
end

---The results of `neap.all`, if they are what the running handler has returned.
---@param first any
---@param second any
---@param has_more boolean?
---@return neap.AllResults?
function M.returned_all(first, second, has_more)
  local results = noted()
  local all = results and results.all
  if all and rawequal(all.values[1], first) and rawequal(all.values[2], second) then
    return all.count + (all.errs and 1 or 0) > 2 == (has_more == true) and all or nil
  end
  return nil
end

---What decides for all the functions of a `neap.all`. A retry goes before a rejection, so that
---those which can still succeed do.
---@param all neap.AllResults
---@return neap.Disposition|false|nil outcome False if one failed, and nil if all succeeded.
---@return any err
function M.worst(all)
  local worst
  for position = 1, all.count do
    local result, err = all.values[position], all.errs and all.errs[position]
    if all.nested[position] then
      result, err = M.worst(all.nested[position])
    end
    if result == false or err ~= nil then
      return false, err
    end
    local outcome = disposition.is(result) and result or M.judge(result)
    if outcome and outcome.kind == "retry" then
      return outcome
    end
    worst = worst or outcome and outcome.kind ~= "ack" and outcome or nil
  end
  return worst
end

return M
