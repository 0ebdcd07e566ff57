-- Sets a fresh Lua state up for Ultar's modules, and runs one script in it.

local function is_callable(value)
  return type(value) == "function" or (debug.getmetatable(value) or {}).__call ~= nil
end

-- Returns nothing if the script ends well or is stopped. Otherwise returns the message, the
-- script's line if one is at fault, the traceback, and the failed call's status and problem.
return function(setup)
  for name, source in pairs(setup.modules) do
    local chunk = assert(loadstring(source, "=" .. name))
    package.preload[name] = function() return chunk(setup) end
  end
  if setup.folder then
    -- `package.path` could not hold a folder with `?` or `;` in its name.
    table.insert(package.loaders, 2, function(name)
      local path = setup.folder .. "/" .. name:gsub("%.", "/") .. ".lua"
      local file = io.open(path)
      if not file then return ("\n\tno file '%s'"):format(path) end
      file:close()
      return assert(loadfile(path, "t"))
    end)
  end
  local native = require("ultar.native")

  local function describe(problem)
    local message, line = tostring(problem), nil
    for level = 2, math.huge do
      local frame = debug.getinfo(level, "Sl")
      if not frame then break end
      if frame.source == setup.chunk_name then
        line = frame.currentline
        break
      end
    end
    -- Lua has put the place before the message, with a long path cut short.
    local prefix = debug.getinfo(assert(loadstring("", setup.chunk_name)), "S").short_src .. ":"
    if message:sub(1, #prefix) == prefix then
      local number, rest = message:match("^(%d+): (.*)", #prefix + 1)
      if number then line, message = tonumber(number), rest end
    end
    -- The frames from `run` down are ours.
    local traceback = debug.traceback("", 2):sub(2):gsub("\n\tultar%.host.*", "")
    -- No frame is the script's if `run` itself has raised, as for a syntax error.
    if traceback == "stack traceback:\n\t[C]: in function 'error'" then traceback = "" end
    return { message, line, traceback }
  end

  local function run()
    local chunk, syntax_error = loadstring(setup.source, setup.chunk_name, "t")
    local script = (chunk or error(syntax_error, 0))()
    if type(script) ~= "table" or not is_callable(script.init_ctx) or not is_callable(script.row_generator) then
      error("the script must return a table with the functions init_ctx and row_generator", 0)
    end
    script.row_generator(script.init_ctx(setup.rank, setup.world_size, setup.config))
    if native.row_is_open then
      error("the script ended with entries in a row; call loader:finish_row() after them", 0)
    end
  end

  local succeeded, found = xpcall(run, describe)
  if succeeded or native.is_stopped then return nil end
  -- If memory or the stack has run out, `describe` could not run.
  if type(found) ~= "table" then found = { tostring(found), nil, "" } end
  return found[1], found[2], found[3], native.failure_in(found[1])
end
