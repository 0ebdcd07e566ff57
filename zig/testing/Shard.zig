//! The model of a shard: its bytes, and every row that a reader must find in them.

const std = @import("std");
const tar = @import("tar");
const Case = @import("Case.zig");
const Shard = @This();

path: [:0]const u8,
index_path: [:0]const u8,
bytes: []u8,
rows: []const Row,
/// The same seed gives a shard of the same layout, whatever its `edition`.
seed: u64,

pub const Member = struct { field: []const u8, payload: []const u8 };
pub const Row = struct { key: []const u8, members: []const Member };

pub const meta_rules: []const []const u8 = &.{".json:.n;.tags"};

/// Row i has the same key in all shards of an edition, so that they can be joined. Editions differ
/// in every key, and in the payloads.
pub fn init(arena: std.mem.Allocator, name: u8, seed: u64, edition: u8) !Shard {
    var prng: std.Random.DefaultPrng = .init(seed);
    const random = prng.random();
    // Most are tiny, to make seeds cheap. A few have a second index block, or members to hop over.
    const row_count, const size_max: usize = switch (random.int(u8)) {
        0 => .{ 250 + random.uintAtMost(usize, 20), 20 },
        1...6 => .{ random.uintAtMost(usize, 12), 40_000 },
        else => .{ random.uintAtMost(usize, 6), 1200 },
    };
    var archive: tar.TestArchive = .{ .gpa = arena };
    try archive.bytes.ensureTotalCapacity(arena, 2048 + row_count * (3072 + size_max));
    const rows = try arena.alloc(Row, row_count);
    for (rows, 0..) |*row, row_index| {
        const key = try arena.print("{c}/{d}", .{ edition, row_index });
        var members: std.ArrayList(Member) = .empty;
        const fields = random.intRangeAtMost(u4, 1, 15);
        for ([_][]const u8{ "bin", "json", "txt", "same" }, 0..) |field, bit| {
            if (fields >> @intCast(bit) & 1 == 0) continue;
            const member_name = try std.mem.concat(arena, u8, &.{ key, ".", field });
            const has_pax = random.uintLessThan(u8, 6) == 0;
            if (has_pax) try archive.addPax("path", member_name);
            var entry: tar.TestArchive.Entry = .{ .name = if (has_pax) key else member_name };
            var payload: []const u8 = undefined;
            if (bit == 3 and members.items.len > 0) {
                entry.flag = '1';
                entry.link_target = try std.mem.concat(arena, u8, &.{ key, ".", members.items[0].field });
                payload = members.items[0].payload;
            } else {
                payload = if (bit == 1) try arena.print("{{\"n\":{d},\"tags\":[\"{c}\",1.5]}}", .{ row_index, edition }) else try fill(arena, random, size_max, edition);
                entry.payload = payload;
            }
            try archive.add(entry);
            try members.append(arena, .{ .field = field, .payload = payload });
        }
        row.* = .{ .key = key, .members = members.items };
        if (random.uintLessThan(u8, 30) == 0) try archive.end();
    }
    // Without an end marker, a short last row is taken for a cut.
    if (row_count == 0 or random.uintLessThan(u8, 4) > 0 or rows[row_count - 1].members.len < rows[0].members.len) try archive.end();
    const path = try arena.printSentinel("{c}.tar", .{name}, 0);
    return .{ .path = path, .index_path = try arena.printSentinel("{s}.utix", .{path}, 0), .bytes = archive.bytes.items, .rows = rows, .seed = seed };
}

/// Makes a shard, and puts it in the case's storage.
pub fn create(case: *Case, name: u8) !Shard {
    const shard: Shard = try .init(case.arena, name, case.random.int(u64), 'k');
    try case.storage.put(shard.path, &.{shard.bytes});
    return shard;
}

/// Noise, or what could mislead a scan: zeros, or headers.
fn fill(arena: std.mem.Allocator, random: std.Random, size_max: usize, edition: u8) ![]const u8 {
    const payload = try arena.alloc(u8, random.uintAtMost(usize, size_max));
    switch (random.uintLessThan(u8, 8)) {
        0 => @memset(payload, 0),
        1 => {
            var decoy: tar.TestArchive = .{ .gpa = arena };
            while (decoy.bytes.items.len < payload.len) try decoy.add(.{ .name = "decoy.bin", .size = random.uintAtMost(u64, 2) * 512 });
            @memcpy(payload, decoy.bytes.items[0..payload.len]);
        },
        else => {
            random.bytes(payload);
            if (payload.len > 0) payload[0] = edition;
        },
    }
    return payload;
}
