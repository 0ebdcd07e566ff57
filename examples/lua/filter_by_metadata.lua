-- Yields the rows whose image is wide enough. The index alone decides, so the payloads of the
-- other rows are never requested. Index the shards with their widths first:
--
--     ultar-index --meta-rule '.json:.width' data/
--
-- config.folder     holds the shards, each with its index beside it
-- config.min_width  the least width to keep; a row without a width is left out

local loader = require("ultar.loader")
local scandir = require("ultar.scandir")
local utix = require("ultar.utix")

---@type ultar.Script
return {
  init_ctx = function(rank, world_size, config)
    return {
      rank = rank,
      world_size = world_size,
      folder = assert(config.folder, "config needs folder"),
      min_width = assert(tonumber(config.min_width), "config needs a number as min_width"),
    }
  end,

  ---@param ctx { rank: integer, world_size: integer, folder: string, min_width: number }
  row_generator = function(ctx)
    local kept_count = 0
    for path in scandir.open(ctx.folder):iter() do
      if path:match("%.tar$") then
        local file = loader:open_file(path)
        for row in utix.open(path .. ".utix"):iter() do
          if not row.metadata then
            error(path .. " has no metadata; index it with --meta-rule '.json:.width'")
          end
          local width = tonumber(row.metadata[".width"])
          if width and width >= ctx.min_width then
            -- Dealing after the filter keeps the ranks within one row of each other.
            if kept_count % ctx.world_size == ctx.rank then
              for i, field in ipairs(row.keys) do
                loader:add_entry(file, field, row.offset + row.offsets[i], row.sizes[i])
              end
              loader:finish_row()
            end
            kept_count = kept_count + 1
          end
        end
        loader:close_file(file)
      end
    end
  end,
}
