//! Orders and blends are bijections. How well they mix is tested from Python.

const std = @import("std");
const testing = std.testing;
const Order = @import("order.zig").Order;
const blend = @import("blend.zig");

fn expectBijection(order: Order, epoch: u64) !void {
    var seen: std.DynamicBitSetUnmanaged = try .initEmpty(testing.allocator, order.row_count);
    defer seen.deinit(testing.allocator);
    for (0..order.row_count) |position| {
        seen.set(order.rowAt(epoch, position));
        try testing.expectEqual(position, order.positionOf(epoch, order.rowAt(epoch, position)));
    }
    try testing.expectEqual(order.row_count, seen.count());
}

test "a shuffle is a bijection at every small size and around powers of two" {
    for (1..300) |count| try expectBijection(.{ .row_count = count, .seed = count, .shuffle = .rows }, 1);
    for ([_]u64{ 4096, 4097, 65_535, 65_537, 262_145 }) |count| try expectBijection(.{ .row_count = count, .shuffle = .rows }, 0);
}

test "a shuffle of blocks is a bijection whatever is left over" {
    var prng: std.Random.DefaultPrng = .init(4);
    const random = prng.random();
    for (0..400) |seed| try expectBijection(.{
        .row_count = random.intRangeAtMost(u64, 1, 700),
        .seed = seed,
        .shuffle = .blocks,
        .run_rows = random.intRangeAtMost(u32, 1, 40),
        .lane_count = random.intRangeAtMost(u32, 1, 12),
        .lane_runs = random.intRangeAtMost(u32, 1, 3),
    }, seed % 3);
}

test "the largest order does not overflow" {
    for ([_]Order.Shuffle{ .rows, .blocks }) |shuffle| {
        const order: Order = .{ .row_count = 1 << 62, .shuffle = shuffle, .run_rows = 1 << 31, .lane_count = 1 << 31 };
        try testing.expect(order.isValid() and order.rowAt(std.math.maxInt(u64), order.row_count - 1) < order.row_count);
    }
}

test "a blend gives each source's rows in turn, and knows how many it has given" {
    for ([_][3]u64{ .{ 1, 0, 0 }, .{ 0, 1, 0 }, .{ 3, 1, 0 }, .{ 5, 7, 88 }, .{ 1 << 30, 1, (1 << 30) - 1 } }) |weights| {
        var sources: [3]blend.Source = undefined;
        for (&sources, weights, 0..) |*source, weight, i| {
            source.* = .{ .order = .{ .row_count = 1 << 50 }, .first_row = i << 50, .weight = weight };
        }
        const mixed: blend.Blend = try .init(&sources, 9);
        for ([_]u64{ 0, (1 << 31) - 500 }) |start| {
            var expected: [3]u64 = undefined;
            mixed.placesAt(start, &expected);
            for (start..start + 1000) |position| {
                var places: [3]u64 = undefined;
                mixed.placesAt(position, &places);
                try testing.expectEqual(expected, places);
                try testing.expectEqual(position, places[0] + places[1] + places[2]);
                const row = mixed.rowAt(position);
                try testing.expectEqual(expected[row >> 50], row % (1 << 50));
                expected[row >> 50] += 1;
            }
        }
    }
}

test "many places at once give the rows that each gives by itself" {
    for ([_]u64{ 1, 32, 33, 100, 4097, 1 << 40 }) |row_count| for ([_]usize{ 0, 3, 4, 7, 8, 300 }) |count| {
        const order: Order = .{ .row_count = row_count, .seed = count, .shuffle = .rows };
        var places: [300]u64 = undefined;
        for (places[0..count], 0..) |*place, i| place.* = 5 + 3 * i;
        order.map(places[0..count]);
        for (places[0..count], 0..) |row, i| try std.testing.expectEqual(order.rowAt((5 + 3 * i) / row_count, (5 + 3 * i) % row_count), row);
    };
}
