-- Starts a one-file Java program on Kafka's client library, compiling it first if it has changed.
--
--   local child = java.spawn("tests/support/KafkaClient.java", { "127.0.0.1:19092" })
--
-- Returns a support.process with its standard input open, which the caller must end.

local dir = require("pl.dir")
local process = require("support.process")
local uv = require("luv")

local M = {}

local JARS = ".deps/kafka/lib"
local CLASSES = "build/test-classes"
local LIBRARIES = {
  "kafka-clients",
  "slf4j-api",
  "jackson-core",
  "jackson-databind",
  "jackson-annotations",
  "lz4-java",
  "snappy-java",
  "zstd-jni",
}

local function class_path()
  assert(uv.fs_stat(JARS), JARS .. " is missing; run `make kafka`")
  local jars = {}
  for _, jar in ipairs(dir.getfiles(JARS, "*.jar")) do
    for _, library in ipairs(LIBRARIES) do
      if jar:find("/" .. library .. "-", 1, true) then
        table.insert(jars, jar)
      end
    end
  end
  return table.concat(jars, ":")
end

-- Spec files run side by side: one compiles, under a lock, while the others wait.
local COMPILE = [[
  [ "$1/$2.class" -nt "$3" ] || javac -J-XX:TieredStopAtLevel=1 -proc:none -cp "$4" -d "$1" "$3"
]]

function M.spawn(source, args)
  local class, jars = source:match("(%w+)%.java$"), class_path()
  os.execute("mkdir -p " .. CLASSES)
  local compiler = process.spawn_unmanaged({
    "flock",
    CLASSES,
    "sh",
    "-c",
    COMPILE,
    "sh",
    CLASSES,
    class,
    source,
    jars,
  })
  assert(compiler:wait() == 0, compiler:transcript())
  return process.spawn_unmanaged({
    "java",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xmx512m",
    "-cp",
    CLASSES .. ":" .. jars,
    class,
    unpack(args),
  }, { stdin = true })
end

return M
