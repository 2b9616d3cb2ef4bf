std = "luajit"
max_line_length = 100

-- A method need not use its receiver.
self = false

files["**/*_spec.lua"] = { std = "+busted" }
files["tests/support"] = { std = "+busted" }
