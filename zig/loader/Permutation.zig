//! A seeded bijection of 0..count, computed for one position at a time in constant memory.
//!
//! Checkpoints rely on it: it must never change. docs/formats.md describes it.

const std = @import("std");
const Permutation = @This();

count: u64,
key: u64,

/// A Feistel network over so few values favours some orders, so these are shuffled outright.
const swap_count_max = 32;

const golden_ratio = 0x9e3779b97f4a7c15;

/// Chains `word` into `key`. Unlike a sum, it keeps (seed, epoch) apart from (seed + 1, epoch - 1).
pub fn derive(key: u64, word: u64) u64 {
    return mix(mix(key +% golden_ratio) ^ word);
}

pub fn at(permutation: Permutation, position: u64) u64 {
    std.debug.assert(position < permutation.count);
    if (permutation.count <= swap_count_max) return permutation.followSwaps(position, .forwards);
    return permutation.walk(position);
}

/// The network permutes a power of two. Following its cycle back into range keeps it a
/// bijection, and takes fewer than two steps on average.
fn walk(permutation: Permutation, start: u64) u64 {
    var value = permutation.encipher(1, .{start});
    while (value[0] >= permutation.count) value = permutation.encipher(1, value);
    return value[0];
}

/// `at` for each, in place. One takes as long as several side by side, and they need no branch.
pub fn map(permutation: Permutation, numbers: []u64) void {
    const lane_count = 4;
    var places: [lane_count]usize = .{ 0, 1, 2, 3 };
    var next: usize = lane_count;
    const has_lanes = permutation.count > swap_count_max and numbers.len >= lane_count;
    while (has_lanes and next + lane_count <= numbers.len) {
        var values: [lane_count]u64 = undefined;
        inline for (&values, places) |*value, place| value.* = numbers[place];
        inline for (permutation.encipher(lane_count, values), &places) |value, *place| {
            numbers[place.*] = value;
            // A lane whose value is out of range stays, and walks on.
            const is_done = @intFromBool(value < permutation.count);
            place.* += (next - place.*) * is_done;
            next += is_done;
        }
    }
    if (has_lanes) for (places) |place| {
        numbers[place] = permutation.walk(numbers[place]);
    };
    for (numbers[if (has_lanes) next else 0..]) |*number| number.* = permutation.at(number.*);
}

/// The inverse of `at`.
pub fn positionOf(permutation: Permutation, value: u64) u64 {
    std.debug.assert(value < permutation.count);
    if (permutation.count <= swap_count_max) return permutation.followSwaps(value, .backwards);
    var position = permutation.decipher(value);
    while (position >= permutation.count) position = permutation.decipher(position);
    return position;
}

/// Where a Fisher-Yates shuffle would move one item.
fn followSwaps(permutation: Permutation, position: u64, comptime way: enum { forwards, backwards }) u64 {
    var place = position;
    for (1..permutation.count) |step| {
        const last = if (way == .forwards) step else permutation.count - step;
        const other: u64 = @intCast(std.math.mulWide(u64, mix(permutation.key +% last *% golden_ratio), last + 1) >> 64);
        if (place == last) place = other else if (place == other) place = last;
    }
    return place;
}

inline fn encipher(permutation: Permutation, comptime count: usize, given: [count]u64) [count]u64 {
    const bit_count = std.math.log2_int_ceil(u64, permutation.count);
    const low_bits: u6 = @intCast(bit_count / 2);
    const low_mask = (@as(u64, 1) << low_bits) - 1;
    const high_mask = (@as(u64, 1) << @intCast(bit_count - low_bits)) - 1;
    var lows, var highs = .{ given, given };
    inline for (&lows, &highs) |*low, *high| low.*, high.* = .{ low.* & low_mask, high.* >> low_bits };
    var key = permutation.key;
    // Adding, where XOR is usual, reaches the odd permutations too.
    for (0..roundCount(bit_count)) |_| {
        key +%= golden_ratio;
        inline for (lows, &highs) |low, *high| high.* = (high.* +% mix(key ^ low)) & high_mask;
        key +%= golden_ratio;
        inline for (&lows, highs) |*low, high| low.* = (low.* +% mix(key ^ high)) & low_mask;
    }
    inline for (&lows, highs) |*low, high| low.* |= high << low_bits;
    return lows;
}

fn decipher(permutation: Permutation, value: u64) u64 {
    const bit_count = std.math.log2_int_ceil(u64, permutation.count);
    const low_bits: u6 = @intCast(bit_count / 2);
    const low_mask = (@as(u64, 1) << low_bits) - 1;
    const high_mask = (@as(u64, 1) << @intCast(bit_count - low_bits)) - 1;
    var low = value & low_mask;
    var high = value >> low_bits;
    var round = roundCount(bit_count);
    while (round > 0) : (round -= 1) {
        const key = permutation.key +% 2 * round *% golden_ratio;
        low = (low -% mix(key ^ high)) & low_mask;
        high = (high -% mix((key -% golden_ratio) ^ low)) & high_mask;
    }
    return high << low_bits | low;
}

/// Narrow halves mix slowly.
fn roundCount(bit_count: u64) u64 {
    return if (bit_count <= 12) 8 else 3;
}

/// SplitMix64's finaliser.
fn mix(value: u64) u64 {
    var x = value;
    x = (x ^ (x >> 30)) *% 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) *% 0x94d049bb133111eb;
    return x ^ (x >> 31);
}
