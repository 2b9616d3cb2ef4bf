---`require` for script folders. Files are named in errors as their authors know them, not by their
---place in a snapshot, and each runs once however it is reached.

local errors = require "neap.errors"
local task = require "neap.task"

local M = {}

---@class neap.Folder
---@field path string The copy in the snapshot.
---@field origin string As the user named it.

---@type neap.Folder[]
local folders = {}

---@type table<string, neap.Folder>
local folder_of_chunk = {}

---What each file returned, by path.
---@type table<string, any>
local results = {}

---The file that a name stands for, by the folder that asks.
---@type table<neap.Folder|false, table<string, string>>
local resolved = { [false] = {} }

local LOADING = {}

---@param path string
---@return string?
local function read_file(path)
  local file = io.open(path, "rb")
  if not file then
    return nil
  end
  local source = file:read("*a")
  file:close()
  return source
end

---@param folder neap.Folder
---@param file string
---@param source string
---@return function
local function compile(folder, file, source)
  local label = #folders == 1 and file or folder.origin:gsub("/+$", "") .. "/" .. file
  if source:find("^\255\254") or source:find("^\254\255") then
    error(label .. ":1: the file is in UTF-16; save it as UTF-8", 0)
  end
  folder_of_chunk["@" .. label] = folder
  local chunk, err = load(source, "@" .. label, "t")
  return chunk or error(err, 0)
end

---While scripts run, a table may be a timeout or a disposition, which must reach the handler whole.
---@param err any
---@return any
local function locate(err)
  return type(err) == "table" and not task.is_loading and err or errors.describe(err)
end

---Runs a file unless it has run already. Returns nil if there is no such file.
---@param folder neap.Folder
---@param file string
---@param name string
---@return any
function M.run(folder, file, name)
  local path = folder.path .. "/" .. file
  if results[path] == LOADING then
    errors.raise("%s requires itself, through the files that it loads; break the loop", file)
  elseif results[path] == nil then
    local source = read_file(path)
    if not source then
      return nil
    end
    local chunk = compile(folder, file, source)
    results[path] = LOADING
    local registered = package.loaded[name]
    local ok, result = xpcall(chunk, locate, name)
    if not ok then
      results[path] = nil
      error(result, 0)
    end
    if result == nil and package.loaded[name] ~= registered then
      result = package.loaded[name] -- As `module(...)` does.
    end
    results[path] = result == nil or result
  end
  return results[path]
end

---The folder of the nearest script on the stack.
---@return neap.Folder?
function M.calling_folder()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "S")
    if not frame or folder_of_chunk[frame.source] then
      return frame and folder_of_chunk[frame.source]
    end
  end
end

---Looks in the caller's folder, then in the others, then among the system's libraries.
---@param name string
---@return any
local function require_module(name)
  if type(name) ~= "string" or package.loaded[name] ~= nil or package.preload[name] then
    return require(name)
  end
  local own = M.calling_folder() or false
  local known = resolved[own][name]
  if known then
    return results[known]
  end
  local stem = name:gsub("%.", "/")
  for _, folder in ipairs(own and { own, unpack(folders) } or folders) do
    for _, file in ipairs { stem .. ".lua", stem .. "/init.lua" } do
      local result = M.run(folder, file, name)
      if result ~= nil then
        resolved[own][name] = folder.path .. "/" .. file
        return result
      end
    end
  end
  local ok, result = pcall(require, name)
  if not ok and tostring(result):find("module '" .. name .. "' not found", 1, true) then
    errors.raise('module "%s" not found; put %s.lua in the script folder', name, stem)
  end
  return ok and result or error(result, 0)
end

---@param list neap.Folder[]
---@param globals table
function M.install(list, globals)
  folders = list
  for _, folder in ipairs(folders) do
    resolved[folder] = {}
  end
  -- The working directory is not part of the snapshot that was checked.
  package.path = package.path:gsub("^%./[^;]*;", "")
  package.cpath = package.cpath:gsub("^%./[^;]*;", "")
  globals.require = require_module
end

return M
