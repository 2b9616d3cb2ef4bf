-- However an editor saves a file, neap reads it as it does the clean one.

local kafka = require("support.kafka")
local neap = require("support.neap")
local scratch = require("support.scratch")
local events = require("support.events")
local tablex = require("pl.tablex")

local FILES = {
  ["main.lua"] = [=[
local neap = require "neap"
local order = neap.proto.decode("shop.Order", "\8\7")
print(neap.json.encode { cents = order.cents, note = require "lib.note" })
neap.subscribe { group = "g", topics = { "t" } }:on("*", print)
]=],
  ["lib/note.lua"] = "return [[two\nlines]]\n",
  ["shop.proto"] = 'syntax = "proto3";\npackage shop;\nmessage Order { int32 cents = 1; }\n',
  ["data.json"] = '{\n  "cents": 7\n}\n',
  ["client.properties"] = "bootstrap.servers=" .. kafka.BROKERS .. "\n# Ours.\nclient.id=a\n",
}

local SAVERS = {
  ["nothing added"] = function(text)
    return text
  end,
  ["a byte order mark"] = function(text)
    return "\239\187\191" .. text
  end,
  ["CRLF line ends"] = function(text)
    return (text:gsub("\n", "\r\n"))
  end,
  ["blank lines at the end"] = function(text)
    return text .. "\n\n \n"
  end,
}

for way, save in pairs(SAVERS) do
  describe("files saved with " .. way, function()
    it("load as scripts, modules and schemas", function()
      local result = neap.command { "check", scratch.folder(tablex.map(save, FILES)) }
      assert.equal(0, result.code, result.errors)
      assert.same({ { cents = 7, note = "two\nlines" } }, result:reports())
    end)

    it("keep their line numbers in errors", function()
      local dir = scratch.folder { ["main.lua"] = save("local a = 1\n\nerror('here')\n") }
      assert.equal("main.lua:3: here", neap.command({ "check", dir }).errors)
    end)

    it("serve as properties and as a JSON payload", function()
      local dir = scratch.folder(tablex.map(save, FILES))
      local topic = kafka.create_topic(scratch.name("saved"))
      local result = neap.command {
        "publish",
        topic,
        "--type=t",
        "--properties-file=" .. dir .. "/client.properties",
        "--file=" .. dir .. "/data.json",
      }
      assert.equal(0, result.code, result.errors)
      local event = events.decode(kafka.read(topic)[1])
      assert.equal('{"cents":7}', (event.raw:gsub("%s", "")))
    end)
  end)
end
