//! Which row of a dataset stands at a position. Checkpoints rely on it: it must never change.

const std = @import("std");
const Permutation = @import("Permutation.zig");

/// `ultar_order` in ultar.h.
pub const Order = extern struct {
    row_count: u64,
    seed: u64 = 0,
    shuffle: Shuffle = .none,
    /// For `blocks`: runs of `run_rows` neighbours are permuted and dealt to `lane_count` lanes.
    /// The lanes take turns, and each mixes the rows of `lane_runs` runs at a time.
    run_rows: u32 = 1,
    lane_count: u32 = 1,
    lane_runs: u32 = 1,

    pub const Shuffle = enum(u32) { none, rows, blocks, _ };

    pub fn isValid(order: Order) bool {
        return order.row_count > 0 and order.row_count <= 1 << 62 and @backingInt(order.shuffle) <= @backingInt(Shuffle.blocks) and
            order.run_rows > 0 and order.lane_count > 0 and order.lane_runs > 0 and
            @as(u128, order.run_rows) * order.lane_count * order.lane_runs <= 1 << 62;
    }

    pub fn rowAt(order: Order, epoch: u64, position: u64) u64 {
        std.debug.assert(position < order.row_count);
        if (order.shuffle == .none) return position;
        const key = Permutation.derive(order.seed, epoch);
        if (order.shuffle == .rows) return Permutation.at(.{ .count = order.row_count, .key = key }, position);

        // A slot is a place in the list of all rows, run after permuted run. Each window of
        // positions takes as many slots, of which each lane has a stretch of its own.
        const window_rows = @as(u64, order.run_rows) * order.lane_runs * order.lane_count;
        const window_start = position - position % window_rows;
        const rows_here = @min(window_rows, order.row_count - window_start);
        const lane = (position - window_start) % order.lane_count;
        const turn = (position - window_start) / order.lane_count;
        const longer_count = rows_here % order.lane_count;
        // In the last window a run spans several stretches, which must not take their turns in a row.
        const stretch = if (rows_here == window_rows) lane else stretch: {
            const first, const count = if (lane < longer_count) .{ 0, longer_count } else .{ longer_count, order.lane_count - longer_count };
            break :stretch first + Permutation.at(.{ .count = count, .key = Permutation.derive(key, 2) }, lane - first);
        };
        const lane_start = window_start + stretch * (rows_here / order.lane_count) + @min(stretch, longer_count);
        const slot = lane_start + Permutation.at(.{
            .count = rows_here / order.lane_count + @intFromBool(lane < longer_count),
            .key = Permutation.derive(key, 3 + lane_start),
        }, turn);

        const full_runs: Permutation = .{ .count = order.row_count / order.run_rows, .key = Permutation.derive(key, 0) };
        const run = slot / order.run_rows;
        const row = (if (run < full_runs.count) full_runs.at(run) else run) * order.run_rows + slot % order.run_rows;
        // Each epoch cuts the runs in other places, and has other rows in the short run at the end.
        return (row + Permutation.derive(key, 1) % order.row_count) % order.row_count;
    }

    /// Turns places, which count on through the epochs, into their rows.
    pub fn map(order: Order, places: []u64) void {
        var rest = places;
        while (rest.len > 0) {
            const epoch = rest[0] / order.row_count;
            var count: usize = 0;
            while (count < rest.len and rest[count] -% epoch * order.row_count < order.row_count) : (count += 1) rest[count] -= epoch * order.row_count;
            if (order.shuffle == .rows) {
                Permutation.map(.{ .count = order.row_count, .key = Permutation.derive(order.seed, epoch) }, rest[0..count]);
            } else for (rest[0..count]) |*place| place.* = order.rowAt(epoch, place.*);
            rest = rest[count..];
        }
    }

    /// The inverse of `rowAt`.
    pub fn positionOf(order: Order, epoch: u64, row: u64) u64 {
        std.debug.assert(row < order.row_count);
        if (order.shuffle == .none) return row;
        const key = Permutation.derive(order.seed, epoch);
        if (order.shuffle == .rows) return Permutation.positionOf(.{ .count = order.row_count, .key = key }, row);

        const unturned = (row + order.row_count - Permutation.derive(key, 1) % order.row_count) % order.row_count;
        const full_runs: Permutation = .{ .count = order.row_count / order.run_rows, .key = Permutation.derive(key, 0) };
        const run = unturned / order.run_rows;
        const slot = (if (run < full_runs.count) full_runs.positionOf(run) else run) * order.run_rows + unturned % order.run_rows;

        const window_rows = @as(u64, order.run_rows) * order.lane_runs * order.lane_count;
        const window_start = slot - slot % window_rows;
        const rows_here = @min(window_rows, order.row_count - window_start);
        const shorter_rows, const longer_count = .{ rows_here / order.lane_count, rows_here % order.lane_count };
        const is_longer = slot - window_start < longer_count * (shorter_rows + 1);
        const stretch = if (is_longer) (slot - window_start) / (shorter_rows + 1) else (slot - window_start - longer_count) / shorter_rows;
        const lane_start = window_start + stretch * shorter_rows + @min(stretch, longer_count);
        const turn = Permutation.positionOf(.{ .count = shorter_rows + @intFromBool(is_longer), .key = Permutation.derive(key, 3 + lane_start) }, slot - lane_start);
        const first, const count = if (is_longer) .{ 0, longer_count } else .{ longer_count, order.lane_count - longer_count };
        const lane = if (rows_here == window_rows) stretch else first + Permutation.positionOf(.{ .count = count, .key = Permutation.derive(key, 2) }, stretch - first);
        return window_start + turn * order.lane_count + lane;
    }
};
