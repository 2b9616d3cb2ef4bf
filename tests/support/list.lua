-- Reshapes lists of reports and records, so that an assertion can state the whole expected result.
--
--   assert.same({ "1", "2" }, list.sorted(list.pluck(host:reports(), "id")))

local M = {}

function M.pluck(items, field)
  local values = {}
  for i, item in ipairs(items) do
    values[i] = item[field]
  end
  return values
end

function M.sorted(values)
  local copy = M.join(values)
  table.sort(copy)
  return copy
end

function M.join(...)
  local all = {}
  for _, items in ipairs({ ... }) do
    for _, item in ipairs(items) do
      table.insert(all, item)
    end
  end
  return all
end

-- The items whose `field` is `value`.
function M.where(items, field, value)
  local matches = {}
  for _, item in ipairs(items) do
    if item[field] == value then
      table.insert(matches, item)
    end
  end
  return matches
end

-- The items by the value of their `field`, each list in their order.
function M.group(items, field)
  local groups = {}
  for _, item in ipairs(items) do
    groups[item[field]] = groups[item[field]] or {}
    table.insert(groups[item[field]], item)
  end
  return groups
end

-- How often each value occurs.
function M.tally(values)
  local counts = {}
  for _, value in ipairs(values) do
    counts[value] = (counts[value] or 0) + 1
  end
  return counts
end

-- The strings "1" to `count`, which are the ids that `events.numbered` gives.
function M.numbers(count)
  local numbers = {}
  for n = 1, count do
    numbers[n] = tostring(n)
  end
  return numbers
end

return M
