-- `make chaos`. docs/development.md lists its variables.

local checker = require("chaos.checker")
local chaos = require("chaos.run")
local list = require("support.list")
local scratch = require("support.scratch")
local state_checker = require("chaos.state_checker")

local function setting(name, default)
  local text = os.getenv(name)
  return text and assert(text:find("^%d+$") and tonumber(text), name .. " must be a whole number")
    or default
end

local FIRST, COUNT = setting("SEED", 1), setting("SEEDS", 20)
local cluster = require(("chaos.%s_cluster"):format(os.getenv("BROKER") or "kafka"))
local SECONDS = setting("CHAOS_SECONDS", 25)
local CLEAN_EVERY = 4
-- Each seed leaves a hundred partitions behind, and brokers with thousands miss their deadlines.
local SEEDS_PER_CLUSTER = 4

local function check_seed(brokers, seed, is_clean)
  local run = { cluster = brokers, seed = seed, seconds = SECONDS, is_clean = is_clean }
  local history, fault_count = chaos.perform(run)
  local violations, repeats = checker.check(history)
  violations = list.join(violations, brokers.has_state and state_checker.check(history) or {})
  local summary = "# seed %d: %d events, %d disturbances, %d repeats, %d violations"
  print(summary:format(seed, #history.topics["in"], fault_count, repeats, #violations))
  local texts = list.pluck(violations, "text")
  scratch.write(run.folder .. "/violations.log", table.concat(texts, "\n"))
  assert.equal("", table.concat(texts, "\n", 1, math.min(#texts, 20)))
end

local last = FIRST + COUNT - 1
for first = FIRST, last, SEEDS_PER_CLUSTER do
  describe("chaos", function()
    local brokers

    setup(function()
      brokers = cluster.start(#chaos.WORKERS)
    end)

    for seed = first, math.min(first + SEEDS_PER_CLUSTER - 1, last) do
      local is_clean = seed % CLEAN_EVERY == 0
      it(("seed %d, %s"):format(seed, is_clean and "clean" or "with faults"), function()
        check_seed(brokers, seed, is_clean)
      end)
    end
  end)
end
