-- Starts a one-file Java program on Kafka's client library or, if its name begins so, on Pulsar's,
-- compiling it first if it has changed.
--
--   local child = java.spawn("tests/support/KafkaClient.java", { "127.0.0.1:19092" })
--
-- Returns a support.process with its standard input open, which the caller must end.

local dir = require("pl.dir")
local process = require("support.process")
local stringx = require("pl.stringx")
local tablex = require("pl.tablex")
local uv = require("luv")

local M = {}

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
  "cloudevents",
  "protobuf-java",
}

local function class_path(class)
  local broker = class:find("^Pulsar") and "pulsar" or "kafka"
  local folder = (".deps/%s/lib"):format(broker)
  assert(uv.fs_stat(folder), ("%s is missing; run `make %s`"):format(folder, broker))
  local jars = {}
  for _, jar in ipairs(dir.getfiles(folder, "*.jar")) do
    local is_needed = broker == "pulsar" and not jar:find("log4j%-slf4j") -- That one logs.
    for _, library in ipairs(broker == "kafka" and LIBRARIES or {}) do
      is_needed = is_needed or jar:find("/" .. library .. "-", 1, true)
    end
    jars[#jars + 1] = is_needed and jar or nil
  end
  return table.concat(jars, ":")
end

local JAVA = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx1g -Xlog:disable"
  .. " --add-opens=java.base/sun.net=ALL-UNNAMED"

-- Spec files run side by side: one builds, under a lock, while the others wait. The classes that a
-- rehearsal loads go into an archive, which halves the cost of every later start.
local BUILD = [[
  set -e
  out=$1 source=$2 jars=$3 java=$4 class=$5 rehearsal=$6
  shift 6
  [ "$out.done" -nt "$source" ] && exit
  javac -J-XX:TieredStopAtLevel=1 -proc:none -cp "$jars" -d "$out" "$source"
  jar -J-XX:TieredStopAtLevel=1 cf "$out.jar" -C "$out" .
  printf %s "$rehearsal" |
    $java "-XX:ArchiveClassesAtExit=$out.jsa" -cp "$out.jar:$jars" "$class" "$@"
  touch "$out.done"
]]

-- `rehearsal` is a typical standard input, which must do no harm.
function M.spawn(source, args, rehearsal)
  local class = source:match("(%w+)%.java$")
  local out, jars = CLASSES .. "/" .. class, class_path(class)
  os.execute("mkdir -p " .. CLASSES)
  local build = { "flock", CLASSES, "sh", "-c", BUILD, "sh" }
  tablex.insertvalues(build, { out, source, jars, JAVA, class, rehearsal or "", unpack(args) })
  local builder = process.spawn_unmanaged(build)
  assert(builder:wait() == 0, builder:transcript())

  local argv = stringx.split(JAVA)
  tablex.insertvalues(argv, { "-XX:SharedArchiveFile=" .. out .. ".jsa", "-cp" })
  tablex.insertvalues(argv, { out .. ".jar:" .. jars, class, unpack(args) })
  return process.spawn_unmanaged(argv, { stdin = true })
end

return M
