-- `ultar.scandir`. lua-types/ documents it.

local ffi = require("ffi")
local native = require("ultar.native")

local Folder = {}
local new_folder, folder_state = native.class("ultar.Folder", Folder)

function Folder:iter()
  local state = folder_state(self)
  local next_name = state.names:gmatch("(%Z+)%z")
  return function()
    local name = next_name()
    return name and state.prefix .. name
  end
end

local scandir = {}

function scandir.open(path)
  local names = ffi.new("ultar_text")
  path = native.path(path)
  local status = native.C.ultar_script_list(native.script, path, #path, names)
  if status ~= 0 then native.fail(status) end
  return (new_folder({ names = native.string(names), prefix = path:gsub("/*$", "/", 1) }))
end

return scandir
