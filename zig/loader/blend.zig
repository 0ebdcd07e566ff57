//! Which source stands at a position of a mix. Checkpoints rely on it: it must never change.
//!
//! The weights are whole numbers, and each cycle of their sum holds each source exactly that
//! often. A fixed pattern would give a rank, which takes every Wth position, the same source for
//! ever. So positions step through a cycle's slots by the golden ratio, and cycles start at slots
//! that do so too: that spreads evenly over every stride.

const std = @import("std");
const Order = @import("order.zig").Order;
const Permutation = @import("Permutation.zig");

const golden_fraction = 0x9e3779b97f4a7c15;

/// Keeps the sums of `floorSum` within 64 bits.
pub const period_max = 1 << 31;

/// `ultar_source` in ultar.h.
pub const Source = extern struct {
    order: Order,
    /// The number, in the catalog, of its row 0.
    first_row: u64 = 0,
    /// How many of its rows came before position 0. They count on through its epochs.
    place: u64 = 0,
    weight: u64 = 1,
    /// The sum of the weights before it. `Blend.init` sets it.
    first_slot: u64 = 0,
};

pub const Blend = struct {
    sources: []const Source,
    period: u64,
    stride: u64,
    phase: u64,

    pub fn init(sources: []Source, seed: u64) error{Invalid}!Blend {
        var period: u64 = 0;
        for (sources) |*source| {
            source.first_slot = period;
            if ((source.weight > 0 and !source.order.isValid()) or @max(source.place, source.first_row) > 1 << 62) return error.Invalid;
            period +|= source.weight;
        }
        if (period == 0 or period > period_max) return error.Invalid;
        var stride = @max(1, scale(golden_fraction, period));
        while (std.math.gcd(stride, period) != 1) stride += 1;
        return .{ .sources = sources, .period = period, .stride = stride, .phase = Permutation.derive(seed, 0) };
    }

    /// `position` is at most 2^63.
    pub fn rowAt(blend: *const Blend, position: u64) u64 {
        var source = &blend.sources[0];
        var place = position;
        if (blend.period > 1 or blend.sources.len > 1) {
            const slot = (position % blend.period * blend.stride + blend.shift(position)) % blend.period;
            source = &blend.sources[std.sort.partitionPoint(Source, blend.sources, slot, endsBefore)];
            place = blend.countBefore(position, source.first_slot, source.weight);
        }
        place += source.place;
        return source.first_row + source.order.rowAt(place / source.order.row_count, place % source.order.row_count);
    }

    /// `rowAt` for every `step`th position from `first` on.
    pub fn fill(blend: *const Blend, first: u64, step: u64, rows: []u64) void {
        const source = &blend.sources[0];
        const is_alone = blend.sources.len == 1 and blend.period == 1;
        for (rows, 0..) |*row, i| row.* = if (is_alone) source.place + first + i * step else blend.rowAt(first + i * step);
        if (!is_alone) return;
        source.order.map(rows);
        for (rows) |*row| row.* += source.first_row;
    }

    /// How many rows of each source come before `position`.
    pub fn placesAt(blend: *const Blend, position: u64, places: []u64) void {
        for (blend.sources, places) |source, *place| place.* = source.place + blend.countBefore(position, source.first_slot, source.weight);
    }

    fn shift(blend: *const Blend, position: u64) u64 {
        return scale(blend.phase +% position / blend.period *% golden_fraction, blend.period);
    }

    fn countBefore(blend: *const Blend, position: u64, first_slot: u64, weight: u64) u64 {
        // A value lies in these slots when adding one offset, but not another, carries it past a period.
        const count = position % blend.period;
        const offset = blend.shift(position) + blend.period - first_slot;
        return position / blend.period * weight +
            floorSum(count, blend.period, blend.stride, offset) - floorSum(count, blend.period, blend.stride, offset - weight);
    }
};

fn endsBefore(slot: u64, source: Source) bool {
    return source.first_slot + source.weight <= slot;
}

fn scale(fraction: u64, whole: u64) u64 {
    return @intCast(std.math.mulWide(u64, fraction, whole) >> 64);
}

/// The sum of floor((slope * i + offset) / divisor) for i below count, by Euclid's algorithm.
fn floorSum(count: u64, divisor: u64, slope: u64, offset: u64) u64 {
    if (count == 0) return 0;
    const whole = count * (count - 1) / 2 * (slope / divisor) + count * (offset / divisor);
    const top = slope % divisor * count + offset % divisor;
    return whole + floorSum(top / divisor, slope % divisor, divisor, top % divisor);
}
