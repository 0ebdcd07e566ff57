-- `ultar.loader`. lua-types/ documents it.

local setup = ...
local ffi = require("ffi")
local native = require("ultar.native")

local C, script, count, text = native.C, native.script, native.count, native.text
local new_file, file_state = native.class("ultar.File", {})
local file_id = ffi.new("size_t[1]")
local is_forking = ffi.cast("volatile uint8_t *", setup.fork_flag_address)

local loader = {}

local function check_colon(self)
  if self ~= loader then error("call the loader's methods with a colon, as in loader:finish_row()", 3) end
end

local function check_open(state)
  if state.is_closed then error(("the file %q has been closed"):format(state.path), 3) end
  return state.id
end

function loader:open_file(path)
  check_colon(self)
  path = native.path(path)
  local status = C.ultar_script_open_file(script, path, #path, file_id)
  if status ~= 0 then native.fail(status) end
  native.check_shard(path)
  return (new_file({ id = tonumber(file_id[0]), path = path }))
end

function loader:add_entry(file, key, offset, size)
  check_colon(self)
  local id = check_open(file_state(file, "file"))
  local status = C.ultar_script_add_entry(script, id, text("key", key), #key, count("offset", offset), count("size", size))
  if status ~= 0 then native.fail(status) end
  native.row_is_open = true
end

function loader:add_entry_bytes(key, bytes)
  check_colon(self)
  local status = C.ultar_script_add_bytes(script, text("key", key), #key, text("bytes", bytes), #bytes)
  if status ~= 0 then native.fail(status) end
  native.row_is_open = true
end

function loader:finish_row()
  check_colon(self)
  local status = C.ultar_script_finish_row(script)
  if is_forking[0] ~= 0 then setup.wait_for_fork() end
  if status ~= 0 then native.fail(status) end
  native.row_is_open = false
end

function loader:close_file(file)
  check_colon(self)
  local state = file_state(file, "file")
  local status = C.ultar_script_close_file(script, check_open(state))
  if status ~= 0 then native.fail(status) end
  state.is_closed = true
end

if setup.debug then
  for name, method in pairs(loader) do
    loader[name] = function(self, ...)
      local shown = {}
      for i = 1, select("#", ...) do
        shown[i] = tostring((select(i, ...))):sub(1, 200):gsub("[^ -~]", "?")
        -- A URL may hold a password or a signature.
        shown[i] = shown[i]:gsub("://[^/]*@", "://"):gsub("(://[^?]*).*", "%1")
      end
      io.stderr:write(("ultar: loader:%s(%s)\n"):format(name, table.concat(shown, ", ")))
      return method(self, ...)
    end
  end
end

return loader
