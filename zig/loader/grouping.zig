//! Cuts a window of rows into groups. Checkpoints rely on the result: it must never change.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Permutation = @import("Permutation.zig");

/// `ultar_plan` in ultar.h.
pub const Plan = enum(u32) { bins, padded, buckets };

/// Its rows are `order[start..stop]`.
pub const Group = extern struct { start: u32, stop: u32 };

const Item = struct { value: f64, row: u32 };

/// A padded group may take rows that differ by this share in any order, so that epochs differ.
const jitter = 1.0 / 64.0;

/// `values` are the rows' lengths, which are at most `limits[0]`; or their buckets' places in
/// `limits`, which then has the rows of each. None is negative. `order` gets the rows' places, and
/// `groups`, which is as long, the groups in a seeded order. Returns their count.
pub fn cut(gpa: Allocator, plan: Plan, values: []const f64, limits: []const f64, key: u64, order: []u32, groups: []Group) Allocator.Error!usize {
    const memory = try gpa.alloc(Item, 2 * values.len);
    defer gpa.free(memory);
    for (memory[0..values.len], values, 0..) |*item, value, row| {
        const noise: f64 = if (plan == .padded) @floatFromInt(Permutation.derive(key, row + 1) % 256) else 0;
        const blurred: f32 = @floatCast(@min(value * (1 + noise * (jitter / 256.0)), std.math.floatMax(f32)));
        item.* = .{ .value = @abs(if (plan == .padded) blurred else value), .row = @intCast(row) };
    }
    const items = sorted(memory[0..values.len], memory[values.len..]);
    var stops: std.ArrayList(u32) = try .initCapacity(gpa, values.len);
    defer stops.deinit(gpa);
    switch (plan) {
        .bins => try fillBins(gpa, items, limits[0], order, &stops),
        .padded => cutPadded(items, values, limits[0], key, order, &stops),
        .buckets => cutBuckets(items, limits, order, &stops),
    }
    const shuffle: Permutation = .{ .count = stops.items.len, .key = Permutation.derive(key, 0) };
    for (groups[0..stops.items.len], 0..) |*group, i| {
        const place = shuffle.at(i);
        group.* = .{ .start = if (place == 0) 0 else stops.items[place - 1], .stop = stops.items[place] };
    }
    return stops.items.len;
}

/// A stable radix sort. The bits of numbers that are not negative ascend as they do.
fn sorted(given: []Item, spare: []Item) []Item {
    var from, var to = .{ given, spare };
    var differing: u64 = 0;
    for (from) |item| differing |= @as(u64, @bitCast(item.value)) ^ @as(u64, @bitCast(from[0].value));
    while (differing != 0) {
        const shift: u6 = @intCast(@ctz(differing));
        differing &= ~(@as(u64, 0xff) << shift);
        var starts: [257]u32 = @splat(0);
        for (from) |item| starts[(@as(u64, @bitCast(item.value)) >> shift & 0xff) + 1] += 1;
        for (1..starts.len) |digit| starts[digit] += starts[digit - 1];
        for (from) |item| {
            const start = &starts[@as(u64, @bitCast(item.value)) >> shift & 0xff];
            to[start.*] = item;
            start.* += 1;
        }
        std.mem.swap([]Item, &from, &to);
    }
    return from;
}

/// A bin starts with the earliest row that is left, and then takes the longest that fits, again and again.
fn fillBins(gpa: Allocator, items: []const Item, capacity: f64, order: []u32, stops: *std.ArrayList(u32)) Allocator.Error!void {
    const memory = try gpa.alloc(u32, 2 * items.len + 1);
    defer gpa.free(memory);
    const ruler: Ruler = try .init(gpa, items, capacity);
    defer gpa.free(ruler.counts);
    // Items count from 1 here. One that is left links to itself, and any other to an earlier one.
    const places, const links = .{ memory[0..items.len], memory[items.len..] };
    for (links, 0..) |*link, place| link.* = @intCast(place);
    for (items, 1..) |item, place| places[item.row] = @intCast(place);
    var count: u32 = 0;
    for (places) |first| {
        if (links[first] != first) continue;
        var room, var place = .{ capacity, first };
        while (place != 0) : (count += 1) {
            const item = items[place - 1];
            order[count] = item.row;
            links[place] = place - 1;
            // Rounding must not let a sum of fractions pass the capacity.
            room -= if (ruler.counts.len > 0 or isWhole(item.value)) item.value else item.value * (1 + 0x1p-32);
            place = if (ruler.counts.len > 0) ruler.counts[@intFromFloat(room)] else countAtMost(items, room);
            while (links[place] != place) : (place = links[place]) links[place] = links[links[place]];
        }
        stops.appendAssumeCapacity(count);
    }
}

/// `countAtMost` for each whole number up to the capacity. It is empty unless that pays, and all lengths are whole.
const Ruler = struct {
    counts: []const u32 = &.{},

    fn init(gpa: Allocator, items: []const Item, capacity: f64) Allocator.Error!Ruler {
        if (items.len == 0 or capacity > @as(f64, @floatFromInt(16 * items.len))) return .{};
        for (items) |item| if (!isWhole(item.value)) return .{};
        const counts = try gpa.alloc(u32, @as(usize, @intFromFloat(capacity)) + 1);
        @memset(counts, 0);
        for (items, 1..) |item, count| counts[@intFromFloat(item.value)] = @intCast(count);
        var most: u32 = 0;
        for (counts) |*count| {
            most = @max(most, count.*);
            count.* = most;
        }
        return .{ .counts = counts };
    }
};

/// The baseline CPU has no instruction for `@floor`. From 2^52 on, every number is whole.
fn isWhole(value: f64) bool {
    return value >= 0x1p52 or (value + 0x1p52) - 0x1p52 == value;
}

fn countAtMost(items: []const Item, limit: f64) u32 {
    var first: usize = 0;
    var count = items.len;
    while (count > 1) : (count -= count / 2) first += count / 2 * @intFromBool(items[first + count / 2 - 1].value <= limit);
    return @intCast(first + @intFromBool(items[first].value <= limit));
}

/// The first group is cut short at random, which moves all later cuts.
fn cutPadded(items: []const Item, lengths: []const f64, capacity: f64, key: u64, order: []u32, stops: *std.ArrayList(u32)) void {
    var limit = capacity * @as(f64, @floatFromInt(128 + key % 129)) / 256;
    var longest: f64 = 0;
    var count: f64 = 0;
    for (items, order, 0..) |item, *row, place| {
        row.* = item.row;
        longest = @max(longest, lengths[item.row]);
        if (count > 0 and (count + 1) * longest > limit) {
            stops.appendAssumeCapacity(@intCast(place));
            longest, count, limit = .{ lengths[item.row], 0, capacity };
        }
        count += 1;
    }
    if (items.len > 0) stops.appendAssumeCapacity(@intCast(items.len));
}

fn cutBuckets(items: []const Item, row_counts: []const f64, order: []u32, stops: *std.ArrayList(u32)) void {
    var count: f64 = 0;
    for (items, order, 1..) |item, *row, stop| {
        row.* = item.row;
        count += 1;
        if (stop < items.len and items[stop].value == item.value and count < row_counts[@intFromFloat(item.value)]) continue;
        stops.appendAssumeCapacity(@intCast(stop));
        count = 0;
    }
}
