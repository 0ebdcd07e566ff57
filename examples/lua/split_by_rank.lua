-- Deals the rows of a folder of shards out to the ranks, in order: rank r of W takes rows
-- r, r + W and so on, numbered through all the shards.
--
-- config.folder  holds the shards, each with its index beside it

local loader = require("ultar.loader")
local scandir = require("ultar.scandir")
local utix = require("ultar.utix")

---@type ultar.Script
return {
  init_ctx = function(rank, world_size, config)
    local folder = assert(config.folder, "config needs folder")
    return { rank = rank, world_size = world_size, folder = folder }
  end,

  ---@param ctx { rank: integer, world_size: integer, folder: string }
  row_generator = function(ctx)
    local first_row = ctx.rank
    for path in scandir.open(ctx.folder):iter() do
      if path:match("%.tar$") then
        local index = utix.open(path .. ".utix")
        local file = loader:open_file(path)
        for row_number = first_row, #index - 1, ctx.world_size do
          local row = index:row(row_number)
          local offset, keys, offsets, sizes = row.offset, row.keys, row.offsets, row.sizes
          for i = 1, #keys do
            loader:add_entry(file, keys[i], offset + offsets[i], sizes[i])
          end
          loader:finish_row()
        end
        loader:close_file(file)
        -- The stride carries over into the next shard, so the ranks differ by at most one row.
        first_row = (first_row - #index) % ctx.world_size
      end
    end
  end,
}
