-- `ultar.shuffle`. lua-types/ documents it.

local ffi = require("ffi")
local native = require("ultar.native")

local C, count = native.C, native.count

local Permutation = {}
local new_permutation, permutation_state = native.class("ultar.Permutation", Permutation, "count")

function Permutation:at(position)
  local state = permutation_state(self)
  if count("the position", position) >= state.count then
    error(("there is no position %s among %d, numbered from 0"):format(position, state.count), 2)
  end
  return tonumber(C.ultar_order_at(state.order, state.epoch, position))
end

local shuffle = {}

function shuffle.permutation(row_count, seed, epoch)
  row_count = count("the count", tonumber(count("the count", row_count)))
  return (new_permutation({
    count = row_count,
    epoch = count("the epoch", epoch or 0),
    order = ffi.new("ultar_order", row_count, count("the seed", seed or 0), C.ULTAR_SHUFFLE_ROWS, 1, 1, 1),
  }))
end

return shuffle
