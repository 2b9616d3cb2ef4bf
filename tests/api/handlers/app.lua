-- Runs the script that the spec gives it in SCRIPT.

local neap = require "neap"

local options = neap.json.decode(os.getenv "OPTIONS" or "{}")
options.group, options.topics, options.backoff = "g", { "in" }, { jitter = 0 }

local script = os.getenv "SCRIPT" or 'sub:on("*", print)'
assert(loadstring("local neap, sub = ...; " .. script, "@script.lua"))(
  neap,
  neap.subscribe(options)
)
