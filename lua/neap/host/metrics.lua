---@meta neap.host.metrics
---The worker's metrics, from host/vm/bind/metrics.c. `define` takes the labels' names with
---commas between, and returns the metric's shape. `record` does nothing once that has changed.

---@alias neap.host.DefineMetric
---| fun(name: string, kind: string, help: string, labels: string, le: number[]): string?, string?

---@class neap.host.metrics
---@field labels_max integer
---@field buckets_max integer
---@field check_name fun(name: string): true?, string?
---@field is_common_label fun(name: string): boolean
---@field define neap.host.DefineMetric
---@field record fun(name: string, shape: string, value: number, label_values: string[])
local metrics = {}

return metrics
