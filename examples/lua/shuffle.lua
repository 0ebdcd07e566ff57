-- Yields one epoch of a folder of shards, shuffled across all of them, in the same order as
-- Python's dataset.stream(shuffle=True, seed=seed, uneven="keep").
--
-- config.folder  holds the shards, each with its index beside it
-- config.seed    the same on every rank; 0 by default
-- config.epoch   0 by default

local loader = require("ultar.loader")
local scandir = require("ultar.scandir")
local shuffle = require("ultar.shuffle")
local utix = require("ultar.utix")

---@alias Shard { index: ultar.Index, file: ultar.File, first_row: integer }

---@param folder string
---@return Shard[] shards
---@return integer row_count
local function open_shards(folder)
  local shards, row_count = {}, 0
  for path in scandir.open(folder):iter() do
    if path:match("%.tar$") then
      local index = utix.open(path .. ".utix")
      shards[#shards + 1] = { index = index, file = loader:open_file(path), first_row = row_count }
      row_count = row_count + #index
    end
  end
  return shards, row_count
end

---Finds the last shard that starts at or before a row, which passes over empty shards.
---@param shards Shard[]
---@param row_number integer
---@return Shard
local function shard_of(shards, row_number)
  local low, high = 1, #shards
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if shards[middle].first_row <= row_number then
      low = middle
    else
      high = middle - 1
    end
  end
  return shards[low]
end

---@type ultar.Script
return {
  init_ctx = function(rank, world_size, config)
    return {
      rank = rank,
      world_size = world_size,
      folder = assert(config.folder, "config needs folder"),
      seed = assert(tonumber(config.seed or 0), "config's seed must be a number"),
      epoch = assert(tonumber(config.epoch or 0), "config's epoch must be a number"),
    }
  end,

  ---@param ctx { rank: integer, world_size: integer, folder: string, seed: integer, epoch: integer }
  row_generator = function(ctx)
    local shards, row_count = open_shards(ctx.folder)
    local order = shuffle.permutation(row_count, ctx.seed, ctx.epoch)
    for position = ctx.rank, #order - 1, ctx.world_size do
      local row_number = order:at(position)
      local shard = shard_of(shards, row_number)
      local row = shard.index:row(row_number - shard.first_row)
      for i, field in ipairs(row.keys) do
        loader:add_entry(shard.file, field, row.offset + row.offsets[i], row.sizes[i])
      end
      loader:finish_row()
    end
    for _, shard in ipairs(shards) do
      loader:close_file(shard.file)
    end
  end,
}
