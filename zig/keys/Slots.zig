//! A bounded cache of numbered pages. Each number has one place, so a hit is one memory access.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Slots = @This();

slots: []Slot = &.{},
held_bytes: u64 = 0,
bytes_max: u64,
/// Where eviction looks next.
hand: usize = 0,

/// Pages of the usual 2 KB fill the budget long before they fill these.
const slot_count_max = 1 << 17;

const Slot = struct { number: u64 = std.math.maxInt(u64), words: []u64 = &.{} };

pub fn deinit(cache: *Slots, gpa: Allocator) void {
    for (cache.slots) |slot| gpa.free(slot.words);
    gpa.free(cache.slots);
    cache.* = .{ .bytes_max = cache.bytes_max };
}

/// Empties the cache, and sizes it for numbers below `page_count`.
pub fn reset(cache: *Slots, gpa: Allocator, page_count: u64) Allocator.Error!void {
    cache.deinit(gpa);
    cache.slots = try gpa.alloc(Slot, std.math.ceilPowerOfTwoAssert(u64, std.math.clamp(page_count, 1, slot_count_max)));
    @memset(cache.slots, .{});
}

/// The page is valid until the next `put`.
pub fn get(cache: *const Slots, number: u64) ?[]const u64 {
    const slot = &cache.slots[number & cache.slots.len - 1];
    return if (slot.number == number) slot.words else null;
}

/// Takes over `words`, and keeps them at least until the next call.
pub fn put(cache: *Slots, gpa: Allocator, number: u64, words: []u64) void {
    const slot = &cache.slots[number & cache.slots.len - 1];
    cache.vacate(gpa, slot);
    while (cache.held_bytes > cache.bytes_max -| @sizeOf(u64) * words.len) {
        cache.hand = cache.hand + 1 & cache.slots.len - 1;
        cache.vacate(gpa, &cache.slots[cache.hand]);
    }
    slot.* = .{ .number = number, .words = words };
    cache.held_bytes += @sizeOf(u64) * words.len;
}

fn vacate(cache: *Slots, gpa: Allocator, slot: *Slot) void {
    cache.held_bytes -= @sizeOf(u64) * slot.words.len;
    gpa.free(slot.words);
    slot.* = .{};
}

test "it stays within its bytes, and never gives another number's page" {
    const gpa = std.testing.allocator;
    var cache: Slots = .{ .bytes_max = 3 * @sizeOf(u64) };
    defer cache.deinit(gpa);
    try cache.reset(gpa, 4);
    for (0..20) |number| {
        cache.put(gpa, number, try gpa.dupe(u64, &.{number}));
        try std.testing.expect(cache.held_bytes <= cache.bytes_max and cache.get(number) != null);
        for (0..20) |other| if (cache.get(other)) |words| try std.testing.expectEqual(other, words[0]);
    }
}
