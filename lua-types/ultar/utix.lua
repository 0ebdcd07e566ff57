---@meta ultar.utix
-- Types of `ultar.utix`.

---Where the members with one key lie in a shard. `keys`, `offsets` and `sizes` are parallel arrays
---that count from 1: member `i`'s payload is `sizes[i]` bytes at `offset + offsets[i]`.
---@class ultar.Row
---@field iidx integer The row's number in its shard, from 0.
---@field str_idx string The row's key: `a/b` for the member `a/b.seg.png`.
---@field offset integer The byte offset in the shard from which `offsets` count.
---@field keys string[] Each member's field, as spelled and with its dot: `.seg.png`.
---@field offsets integer[] Each payload's distance in bytes from `offset`; never negative.
---@field sizes integer[] Each payload's length in bytes.
---The values that `--meta-rule` copied, keyed by their query: `row.metadata[".label"]`. The table
---exists only if the index was built with a rule. A null or missing value is `nil`, and an integer
---beyond 2^53 is 64-bit cdata, because a Lua number would round it.
---@field metadata? table<string, any>

---The index of one shard. `#index` is its row count. Call its methods with a colon.
---@class ultar.Index
---@operator len: integer
local Index = {}

---Walks the rows in order: `for row in index:iter() do ... end`.
---@return fun(): ultar.Row? next_row Gives the next row, and `nil` after the last.
---@nodiscard
function Index:iter() end

---Looks a row up by its number, so that `index:row(i).iidx == i`.
---@param row_number integer From 0 to `#index - 1`.
---@return ultar.Row row
---@nodiscard
function Index:row(row_number) end

---Reads the `.utix` files that `ultar-index` writes.
---@class ultar.Utix
local utix = {}

---Opens an index. Call it with a dot: `utix.open(tar_path .. ".utix")`.
---@param path string The path of the index, not of its shard.
---@return ultar.Index index
---@nodiscard
function utix.open(path) end

return utix
