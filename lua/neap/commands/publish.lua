---`neap publish`: writes one event, and prints the receipt.

local check = require "neap.check"
local cluster = require "neap.commands.cluster"
local command = require "neap.host.command"
local commands = require "neap.commands"
local control = require "neap.commands.control"
local errors = require "neap.errors"
local formats = require "neap.formats"
local host = require "neap.host"
local input = require "neap.commands.input"
local message = require "neap.message"
local native = require "neap.host.publish"
local neap = require "neap"
local output = require "neap.commands.output"

---The payload goes out as it was typed, so that no number is rounded on the way.
---@param arguments table<string, string>
---@return string?
local function read_payload(arguments)
  local text = arguments.data or (arguments.file and input.file(arguments.file))
  if not text or (arguments.format == "raw" and not arguments.schema) then
    return text
  end
  return input.json(arguments.data and "--data" or "--file", text)
end

---@param event neap.Message
---@param schema string
local function convert_to_message(event, schema)
  local bytes, err = neap.proto.from_json(schema, event.data or "{}")
  if not bytes then
    errors.raise("the payload is not %s in ProtoJSON: %s", schema, err)
  end
  event.schema, event.datacontenttype = schema, nil
  event.data = neap.proto.decode(schema, bytes --[[@as string]])
end

---Hosts create their schedules topic, so nothing delivers from one that is missing.
local function check_schedules_topic()
  local topic = host.schedules_topic
  if select(2, cluster.absence(topic)) then
    errors.raise(
      "there is no schedules topic %s, so nothing would deliver this; give --app or "
        .. "--schedules-topic as the hosts have it, or start a host first",
      topic
    )
  end
  local records = control.read(host.control_topic)
  for key in pairs(records) do
    if key:find("^group/") then
      return
    end
  end
  if records.moved then
    local problem = "no application uses %s any more, so nothing would deliver this; give --app %s"
    errors.raise(problem, topic, output.safe(tostring(records.moved.app)))
  end
end

---@type neap.Command
return function(arguments)
  local topic = check.topic("the topic", arguments.topic)
  local codec = check.choice("--format", arguments.format or "ce_protobuf", formats.WRITTEN)
  if not arguments.type and not codec.is_plain then
    errors.raise("--type is required, unless --format is a plain one such as json_object")
  end
  if arguments.at and not command.parse_time(arguments.at) then
    local problem = '--at: "%s" is not a time such as 2030-01-01T09:00:00Z'
    errors.raise(problem, output.safe(arguments.at))
  end
  local payload = read_payload(arguments)
  local event = {
    type = arguments.type,
    id = arguments.id,
    key = arguments.key,
    data = payload,
    datacontenttype = payload and arguments.format ~= "raw" and "application/json" or nil,
    format = arguments.format,
    delay = arguments.delay,
    not_before = arguments.at,
  }
  if arguments.schema then
    convert_to_message(event, arguments.schema)
  end
  local request = message.request(topic, event)
  native.check(message.route(request), request) -- Bad usage should create no topic.
  if event.delay or event.not_before then
    check_schedules_topic()
  end
  native.declare_topic(topic)
  local receipt, err = neap.publish(topic, event)
  commands.print(neap.json.encode(receipt or commands.fail(err --[[@as string]])))
end
