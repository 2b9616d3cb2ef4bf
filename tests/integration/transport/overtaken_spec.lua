-- A broker that refuses a producer's first batch and would accept the next, as one does while it
-- becomes the leader. Only the mock can be made to, so this runs the one in kcat's librdkafka.

local App = require("support.app")
local cleanup = require("support.cleanup")
local events = require("support.events")
local ffi = require("ffi")
local process = require("support.process")
local wait = require("support.wait")

local RD_KAFKA_PRODUCER, API_PRODUCE, ANSWER_DELAY_MS = 0, 0, 1000
local NOT_LEADER, OUT_OF_ORDER_SEQUENCE = 6, 45

ffi.cdef [[
  void *rd_kafka_new(int type, void *conf, char *error, size_t error_size);
  void rd_kafka_destroy(void *client);
  void *rd_kafka_mock_cluster_new(void *client, int brokers);
  void rd_kafka_mock_cluster_destroy(void *cluster);
  const char *rd_kafka_mock_cluster_bootstraps(void *cluster);
  int rd_kafka_mock_topic_create(void *cluster, const char *name, int partitions, int replicas);
  int rd_kafka_mock_broker_push_request_error_rtts(void *cluster, int32_t broker, int16_t api,
                                                   size_t count, ...);
]]

local rdkafka = ffi.load("librdkafka.so.1")

-- Returns its address, and a function that has it refuse the next batch with an error.
local function start_mock(topics)
  local owner = rdkafka.rd_kafka_new(RD_KAFKA_PRODUCER, nil, nil, 0)
  local cluster = rdkafka.rd_kafka_mock_cluster_new(owner, 1)
  cleanup.defer(function()
    rdkafka.rd_kafka_mock_cluster_destroy(cluster)
    rdkafka.rd_kafka_destroy(owner)
  end)
  for _, topic in ipairs(topics) do
    assert(rdkafka.rd_kafka_mock_topic_create(cluster, topic, 1, 1) == 0)
  end
  local function refuse_next(error_code)
    local code, delay = ffi.new("int", error_code), ffi.new("int", ANSWER_DELAY_MS)
    rdkafka.rd_kafka_mock_broker_push_request_error_rtts(cluster, 1, API_PRODUCE, 1, code, delay)
  end
  return ffi.string(rdkafka.rd_kafka_mock_cluster_bootstraps(cluster)), refuse_next
end

-- Emits two batches, of which the first is refused. Returns the host, once both are in their order.
local function emit_through_refusal(target, error_code)
  local app = App.new { partitions = false }
  app.out = "out"
  local brokers, refuse_next = start_mock { app.topic, app.out }
  local producer = process.spawn({ "kcat", "-Pb", brokers, "-t", app.topic }, { stdin = true })
  producer:write(events.record({ id = "go" }).value .. "\n")
  producer.stdin:shutdown()
  assert.equal(0, producer:wait())

  refuse_next(error_code)
  local script = [[
    local target = %s
    neap.subscribe { group = $group, topics = { $topic } }:on("*", function(_, ctx)
      ctx:emit(target, { type = "t", key = "a" })
      ctx:emit(target, { type = "t", key = "b" })
    end)
  ]]
  local host = app:start(script:format(target), {
    flags = { brokers = brokers, role = "handlers", ["drain-timeout"] = "1h" },
    properties = {
      ["batch.num.messages"] = 1,
      ["group.protocol"] = "classic",
      ["session.timeout.ms"] = 3000,
    },
  })
  local written = wait.till("both emits are written", function()
    local keys = process.output { "kcat", "-Ceq", "-b", brokers, "-t", app.out, "-f", "%k\n" }
    return keys:find("a") and keys:find("b") and keys, keys
  end)
  assert.equal("a\nb", written)
  return host:ready()
end

for name, case in pairs {
  ["a topic"] = { target = "$out", replacement = "worker ended; replacing it" },
  ["a sink"] = { target = "neap.sink { topic = $out }", replacement = "producer has failed" },
} do
  describe("an emit to " .. name, function()
    it("is not overtaken while its batch is refused", function()
      assert.same({}, emit_through_refusal(case.target, NOT_LEADER):logs(case.replacement))
    end)

    it("is sent again in order, without a long drain, when its producer fails for good", function()
      emit_through_refusal(case.target, OUT_OF_ORDER_SEQUENCE):wait_log(case.replacement)
    end)
  end)
end
