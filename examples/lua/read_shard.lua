-- Yields every row of one shard, in order, whatever the rank and world size.
--
-- config.tar_path  the shard
-- config.idx_path  its index; by default the .utix file beside it

local loader = require("ultar.loader")
local utix = require("ultar.utix")

---@type ultar.Script
return {
  init_ctx = function(_, _, config)
    local tar_path = assert(config.tar_path, "config needs tar_path")
    return { tar_path = tar_path, idx_path = config.idx_path or tar_path .. ".utix" }
  end,

  ---@param ctx { tar_path: string, idx_path: string }
  row_generator = function(ctx)
    local file = loader:open_file(ctx.tar_path)
    for row in utix.open(ctx.idx_path):iter() do
      for i, field in ipairs(row.keys) do
        loader:add_entry(file, field, row.offset + row.offsets[i], row.sizes[i])
      end
      loader:finish_row()
    end
    -- Reads that are still in flight complete all the same.
    loader:close_file(file)
  end,
}
