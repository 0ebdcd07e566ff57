//! Content-defined chunk boundaries, by FastCDC. Nothing here does I/O.
//!
//! A cut depends only on the 64 bytes before it and on its distance from the cut before, so an
//! insertion moves a chunk or two. Stores rely on these cuts to find their chunks again: the
//! table, the masks and the sizes must never change.

const std = @import("std");

pub const bytes_min = 8 * 1024;
pub const bytes_usual = 64 * 1024;
pub const bytes_max = 128 * 1024;

/// A cut is four times less likely than one in `bytes_usual` before that size, and four times more
/// likely after it, which keeps most chunks near it. The top bits have seen the most bytes.
const threshold_early = 1 << 64 - 18;
const threshold_late = 1 << 64 - 14;

const window_bytes = 64;

/// SplitMix64's first outputs from the seed 0.
const gears: [256]u64 = table: {
    @setEvalBranchQuota(10_000);
    var generator: std.Random.SplitMix64 = .init(0);
    var table: [256]u64 = undefined;
    for (&table) |*gear| gear.* = generator.next();
    break :table table;
};

/// The length of the first chunk; null if it takes more bytes to tell.
pub fn cut(bytes: []const u8, is_last: bool) ?usize {
    const stop = @min(bytes.len, bytes_max);
    if (stop > bytes_min) {
        var hash: u64 = 0;
        for (bytes[bytes_min - window_bytes .. bytes_min]) |byte| hash = hash *% 2 +% gears[byte];
        const middle = @min(stop, bytes_usual);
        if (roll(&hash, bytes[bytes_min..middle], threshold_early)) |length| return bytes_min + length;
        if (roll(&hash, bytes[middle..stop], threshold_late)) |length| return middle + length;
    }
    return if (stop == bytes_max or (is_last and stop > 0)) stop else null;
}

/// Returns how many bytes it took for the hash to fall below the threshold.
fn roll(state: *u64, bytes: []const u8, threshold: u64) ?usize {
    var hash = state.*;
    var i: usize = 0;
    while (i + 8 <= bytes.len) : (i += 8) {
        inline for (bytes[i..][0..8], 1..) |byte, length| {
            hash = hash *% 2 +% gears[byte];
            if (hash < threshold) return i + length;
        }
    }
    for (bytes[i..], i + 1..) |byte, length| {
        hash = hash *% 2 +% gears[byte];
        if (hash < threshold) return length;
    }
    state.* = hash;
    return null;
}

fn endsOf(gpa: std.mem.Allocator, bytes: []const u8) !std.ArrayList(usize) {
    var ends: std.ArrayList(usize) = .empty;
    while (cut(bytes[ends.last() orelse 0 ..], true)) |length| try ends.append(gpa, length + (ends.last() orelse 0));
    return ends;
}

test "cuts keep to their bounds, do not depend on what follows, and survive an insertion" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const bytes = try arena.allocator().alloc(u8, 4 << 20);
    var prng: std.Random.DefaultPrng = .init(0);
    prng.random().bytes(bytes);
    const ends = (try endsOf(arena.allocator(), bytes)).items;
    try std.testing.expect(ends.len > 50 and ends.len < 70 and ends[ends.len - 1] == bytes.len);
    for (ends[0 .. ends.len - 2], ends[1 .. ends.len - 1]) |start, end| {
        try std.testing.expect(end - start > bytes_min and end - start <= bytes_max);
        try std.testing.expectEqual(end - start, cut(bytes[start..end], false));
        try std.testing.expectEqual(null, cut(bytes[start .. end - 1], false));
    }
    var moved_count: usize = 0;
    for ((try endsOf(arena.allocator(), bytes[100..])).items) |end| moved_count += @intFromBool(std.mem.findScalar(usize, ends, end + 100) == null);
    try std.testing.expect(moved_count <= 2);
}

test "bytes that never change are cut at the largest size" {
    const zeros: [bytes_max + 1]u8 = @splat(0);
    try std.testing.expectEqual(bytes_max, cut(&zeros, false));
    try std.testing.expectEqual(null, cut("", true));
}
