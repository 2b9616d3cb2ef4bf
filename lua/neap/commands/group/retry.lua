---`neap retry`: the workers hurry what waits in place or in the state log, and this command moves
---the durable retries, which are schedules.
local cluster = require "neap.commands.cluster"
local commands = require "neap.commands"
local common = require "neap.commands.schedules.common"
local host = require "neap.host"
local native = require "neap.host.schedules"
local output = require "neap.commands.output"
local steering = require "neap.commands.group.steering"
local task = require "neap.task"

---One that is due this soon is left alone, since it might fire as well as its replacement.
local DUE_SOON_MS = 5000

---@param extent neap.Extent
---@param on_record fun()
local function read_all(extent, on_record)
  cluster.scan {
    topic = extent.topic,
    from = extent.firsts,
    to = extent.ends,
    label = "read",
    is_bare = true,
    on_record = on_record,
  }
end

---@param group string
---@return integer count
local function hurry_durable(group)
  local extent = assert(cluster.members(group .. ".__retry")).count > 0
    and cluster.extent(host.schedules_topic)
  if not extent then
    return 0
  end
  local scan, versions, count = native.scan(2 ^ 53), {}, 0
  read_all(extent, function()
    native.read(scan)
  end)
  native.end_round(scan)
  for schedule in native.take, scan do
    if schedule.kind == "retry" and common.row(schedule).group == group then
      versions[schedule.id], count = schedule.version, count + 1
    end
  end
  if count > 0 then
    read_all(extent, function()
      local put = native.read_put()
      if
        put.due_ms
        and versions[put.id] == put.version
        and put.due_ms > common.now_ms() + DUE_SOON_MS
      then
        versions[put.id] = nil
        native.put(put.record, common.now_ms())
        local partition, cause = task.wait()
        if not partition then
          commands.fail(output.safe(("cannot move the retry %s: %s"):format(put.id, cause)))
        end
      end
    end)
  end
  return count
end

---@type neap.Command
return function(arguments)
  local group = steering.open(arguments)
  local replies = group:ask("retry")
  if replies.count + replies.silent == 0 then
    commands.fail(
      output.safe(("no host is running %s, so nothing was retried"):format(group.group))
    )
  end
  local count = replies.events + hurry_durable(group.group)
  local when = group.records["pause/" .. group.group] and "once it is resumed" or "now"
  local outcome = count == 0 and group.group .. " has no waiting retries"
    or ("%s runs %s %s"):format(group.group, output.count(count, "waiting event"), when)
  steering.demand_all(replies, outcome)
  commands.print(output.safe(outcome))
end
