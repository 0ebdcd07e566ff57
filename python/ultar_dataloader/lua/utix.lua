-- `ultar.utix`. lua-types/ documents it.

local ffi = require("ffi")
local new_table = require("table.new")
local native = require("ultar.native")

local C, script = native.C, native.script
local row, token = ffi.new("ultar_index_row"), ffi.new("ultar_token")
local index_id, row_count = ffi.new("size_t[1]"), ffi.new("uint64_t[1]")

-- Deeper than any JSON that the indexer admits.
local DEPTH_MAX = 300

local function decode(rest, depth)
  if depth > DEPTH_MAX or C.ultar_token_next(rest, token) ~= 0 then
    error("the index's metadata is damaged; rebuild it with `ultar-index --force`", 0)
  end
  local kind = token.kind
  if kind == C.ULTAR_TOKEN_TEXT then
    return native.string(token.text)
  elseif kind == C.ULTAR_TOKEN_UINT or kind == C.ULTAR_TOKEN_INT then
    local signed = ffi.cast("int64_t", token.number)
    if kind == C.ULTAR_TOKEN_UINT and signed < 0 then return token.number end
    return (signed >= -2 ^ 53 and signed <= 2 ^ 53) and tonumber(signed) or signed
  elseif kind == C.ULTAR_TOKEN_FLOAT then
    return token.real
  elseif kind == C.ULTAR_TOKEN_BOOLEAN then
    return token.number ~= 0
  elseif kind == C.ULTAR_TOKEN_NIL then
    return nil
  end
  local items = {}
  for i = 1, tonumber(token.number) do
    local key = kind == C.ULTAR_TOKEN_ARRAY and i or tostring(decode(rest, depth + 1))
    items[key] = decode(rest, depth + 1)
  end
  return items
end

local function build_row(row_number)
  local member_count = tonumber(row.member_count)
  local keys, offsets, sizes = new_table(member_count, 0), new_table(member_count, 0), new_table(member_count, 0)
  for i = 1, member_count do
    local member = row.members[i - 1]
    keys[i] = ffi.string(member.field.data, member.field.size)
    offsets[i] = tonumber(member.offset)
    sizes[i] = tonumber(member.size)
  end
  local built = {
    iidx = row_number,
    str_idx = native.string(row.key),
    offset = tonumber(row.offset),
    keys = keys,
    offsets = offsets,
    sizes = sizes,
  }
  if row.metadata.size > 0 then built.metadata = decode(row.metadata, 0) end
  return built
end

local Index = {}
local new_index, index_state = native.class("ultar.Index", Index, "row_count")

function Index:row(row_number)
  local status = C.ultar_script_index_row(script, index_state(self).id, native.count("the row number", row_number), row)
  if status ~= 0 then native.fail(status) end
  return build_row(tonumber(row_number))
end

function Index:iter()
  local row_number, end_number = -1, index_state(self).row_count
  return function()
    row_number = row_number + 1
    if row_number < end_number then return self:row(row_number) end
  end
end

local utix = {}

function utix.open(path)
  path = native.path(path)
  local status = C.ultar_script_open_index(script, path, #path, index_id, row_count)
  if status ~= 0 then native.fail(status) end
  if path:sub(-5) == ".utix" then native.check_shard(path:sub(1, -6)) end
  return (new_index({ id = tonumber(index_id[0]), row_count = tonumber(row_count[0]) }))
end

return utix
