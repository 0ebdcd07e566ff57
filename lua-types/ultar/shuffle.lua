---@meta ultar.shuffle
-- Types of `ultar.shuffle`.

---An order of rows, computed per position in constant memory. `#order` is its row count.
---@class ultar.Permutation
---@operator len: integer
local Permutation = {}

---Gives the row at a position. Each row is at exactly one position.
---@param position integer From 0 to `#order - 1`.
---@return integer row_number From 0 to `#order - 1`.
---@nodiscard
function Permutation:at(position) end

---The shuffle that Python's streams use.
---@class ultar.Shuffle
local shuffle = {}

---Gives the order of `ds.stream(shuffle=True, seed=seed)` in one epoch. Call it with a dot.
---
---As in a stream, rank `r` of `W` takes positions `r`, `r + W` and so on:
---
---```lua
---local order = shuffle.permutation(#index, seed, epoch)
---for position = rank, #order - 1, world_size do
---  local row = index:row(order:at(position))
---end
---```
---@param count integer How many rows there are.
---@param seed? integer The same on every rank. Defaults to 0.
---@param epoch? integer Counts from 0, which is the default.
---@return ultar.Permutation order
---@nodiscard
function shuffle.permutation(count, seed, epoch) end

return shuffle
