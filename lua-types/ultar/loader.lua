---@meta ultar.loader
-- Types of `ultar.loader`, and of the table that a script returns.

---The table that a script returns. Annotate it to have both functions checked:
---
---```lua
------@type ultar.Script
---return {
---  init_ctx = function(rank, world_size, config) return { path = config.tar_path } end,
---  row_generator = function(ctx) end,
---}
---```
---@class ultar.Script
---Runs first, and returns the `ctx` that `row_generator` receives. `rank` counts from 0. The
---values of `config` are always strings: convert numbers with `tonumber`.
---@field init_ctx fun(rank: integer, world_size: integer, config: table<string, string>): any
---Describes the rows through `ultar.loader`; iteration ends when it has returned and its rows have
---arrived. An error reaches Python as `ScriptError`, after the rows finished before it.
---@field row_generator fun(ctx: any)

---An opaque handle from `loader:open_file`, valid until `loader:close_file`.
---@class ultar.File

---Builds the rows that `DataLoader` yields. A script only names byte ranges; the loader reads them
---in the background, and delivers the rows in the order in which they were finished.
---
---Call its methods with a colon: `loader:finish_row()`.
---@class ultar.Loader
local loader = {}

---Opens a file to take ranges from. Several may be open at once, and one row may draw on several.
---A shard that has deleted or corrected samples is refused.
---@param path string The path of a shard, or of any other file.
---@return ultar.File file
---@nodiscard
function loader:open_file(path) end

---Adds `size` bytes at `offset` of `file` to the current row.
---
---A range that is a member of an index the script opened is checked against the shard's headers,
---so a rewritten shard raises `StaleIndexError` in Python. Any other range is raw: its bytes are
---delivered unchecked. A range past the end of the file is an error, never short bytes.
---@param file ultar.File An open file.
---@param key string The entry's name in the `LoadedRow`, usually `row.keys[i]`.
---@param offset integer Bytes from the start of the file, usually `row.offset + row.offsets[i]`.
---@param size integer The length in bytes, usually `row.sizes[i]`.
function loader:add_entry(file, key, offset, size) end

---Adds bytes that the script already has, such as a label or the row's key, to the current row.
---@param key string The entry's name in the `LoadedRow`.
---@param bytes string The entry's value; it may hold any bytes.
function loader:add_entry_bytes(key, bytes) end

---Queues the current row for delivery and starts the next one.
---
---The script runs ahead of its consumer, and waits here while the byte budget is full.
function loader:finish_row() end

---Gives up a handle. It may be called while reads are in flight: they still complete.
---@param file ultar.File An open file, which must not be used again.
function loader:close_file(file) end

return loader
