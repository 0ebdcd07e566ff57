-- What the modules share: ultar.h through the FFI, and the checks of a script's arguments.
--
-- Errors are raised at level 3: these functions are called by a module, which the script called.

local setup = ...
local ffi = require("ffi")

ffi.cdef(setup.declarations)
local C = ffi.load(setup.library)

local native = {
  C = C,
  script = ffi.cast("ultar_script *", setup.address),
  is_stopped = false,
  row_is_open = false,
}

local failed

function native.string(text)
  return text.size > 0 and ffi.string(text.data, text.size) or ""
end

function native.fail(status)
  local message, problem
  if status == C.ULTAR_STOPPED then
    native.is_stopped = true
    message = "the consumer has stopped reading"
  elseif status == C.ULTAR_OUT_OF_MEMORY then
    message = "out of memory"
  else
    problem = native.string(C.ultar_script_problem(native.script))
    message = ffi.string(ffi.cast("const char *", problem))
  end
  failed = { status = tonumber(status), message = message, problem = problem }
  error(message, 3)
end

-- The status and the problem behind an error that has ended the script. Scripts expect errors to be
-- strings, and may catch one, add to it and raise it again. So only its text can identify it.
function native.failure_in(message)
  if failed and message:find(failed.message, 1, true) then return failed.status, failed.problem end
  return 0, nil
end

local function refuse(name, expected, value)
  local kind = type(value)
  local found = (kind == "number" or kind == "cdata" or kind == "nil") and tostring(value) or "a " .. kind
  error(("%s must be %s, not %s"):format(name, expected, found), 4)
end

function native.text(name, value)
  if type(value) ~= "string" then refuse(name, "a string", value) end
  return value
end

-- The host takes a URL's secrets out, and makes ready to read it.
function native.path(value)
  if type(value) ~= "string" then refuse("path", "a string", value) end
  if not value:find("^%w+://") then return value end
  local url, problem = setup.admit(value)
  return url or error(problem, 3)
end

-- The host refuses a shard that has deletions or overlays.
function native.check_shard(path)
  local problem = setup.check_shard(path)
  if problem then error(problem, 3) end
end

-- The FFI would round a fraction and wrap a negative number.
function native.count(name, value)
  local is_count
  if type(value) == "number" then
    is_count = value >= 0 and value <= 2 ^ 53 and value == math.floor(value)
  else
    is_count = ffi.istype("uint64_t", value) or (ffi.istype("int64_t", value) and value >= 0)
  end
  if not is_count then refuse(name, "a whole number from 0 to 2^53", value) end
  return value
end

-- Returns a maker of objects with these methods, and a function that gives an object's state.
-- They are userdata, because LuaJIT has `#` for no table.
function native.class(name, methods, length_field)
  local prototype = newproxy(true)
  local metatable = getmetatable(prototype)
  local states = setmetatable({}, { __mode = "k" })
  metatable.__index = methods
  metatable.__tostring = function() return name end
  metatable.__len = length_field and function(object) return states[object][length_field] end

  local function new(state)
    local object = newproxy(prototype)
    states[object] = state
    return object
  end
  local function state_of(object, role)
    local state = states[object]
    if not state then
      refuse(role or "the object before the colon (call methods as object:method())", "an " .. name, object)
    end
    return state
  end
  return new, state_of
end

return native
