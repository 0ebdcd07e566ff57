//! Makes sound shards that are no plain tars, each with its model.

const std = @import("std");
const flate = std.compress.flate;
const io = @import("io");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");

pub const idx_path = "a.idx";
pub const keys_path = "a.keys";

pub fn deflated(case: *Case, plain: []const u8, container: flate.Container) ![]u8 {
    var out: std.Io.Writer.Allocating = try .initCapacity(case.arena, plain.len + 1024);
    var buffer: [flate.max_window_len]u8 = undefined;
    var compressor: flate.Compress = try .init(&out.writer, &buffer, container, .fastest);
    const cut = case.below(plain.len + 1);
    try compressor.writer.writeAll(plain[0..cut]);
    if (case.oneIn(3)) try compressor.writer.flush();
    try compressor.writer.writeAll(plain[cut..]);
    try compressor.finish();
    return out.written();
}

/// One gzip member, or two.
pub fn gzipped(case: *Case, plain: []const u8) ![]u8 {
    if (!case.oneIn(3)) return deflated(case, plain, .gzip);
    const cut = case.below(plain.len + 1);
    return std.mem.concat(case.arena, u8, &.{ try deflated(case, plain[0..cut], .gzip), try deflated(case, plain[cut..], .gzip) });
}

pub fn gzip(case: *Case) !Shard {
    // Only a large one has a second entrance.
    const bytes_min: usize = if (case.oneIn(24)) 60_000 else 0;
    var shard = try tar(case);
    while (shard.bytes.len < bytes_min) shard = try tar(case);
    shard.bytes = try gzipped(case, shard.bytes);
    return stored(case, shard, "a.tar.gz");
}

pub fn zip(case: *Case) !Shard {
    var shard = try tar(case);
    const rows = try case.arena.dupe(Shard.Row, shard.rows);
    var file: Record = .{ .arena = case.arena };
    var directory = file;
    var count: u64 = 0;
    const is_wide = case.oneIn(3);
    const packs = rows.len < 100 and case.oneIn(2);
    for (rows, 0..) |*row, number| {
        row.key = try keyOf(case, number);
        for (row.members) |member| {
            const name = try case.arena.print("{s}.{s}", .{ row.key, member.field });
            const is_deflated = packs and case.oneIn(3);
            const data = if (is_deflated) try deflated(case, member.payload, .raw) else member.payload;
            const numbers = [_]u64{ member.payload.len, data.len, file.bytes.items.len };
            const short = if (is_wide) @as([3]u64, @splat(0xffff_ffff)) else numbers;
            const shared = [_]u64{ 20, 0, if (is_deflated) 8 else 0, 0, io.crc32.of(member.payload, 0), short[1], short[0], name.len };
            const padding = "\xff\xff\x02\x00\x00\x00"[0 .. 6 * case.below(2)];
            try file.add("PK\x03\x04", "222444422", &(shared ++ .{padding.len}));
            for ([_][]const u8{ name, padding, data }) |part| try file.add(part, "", &.{});

            var extra: Record = .{ .arena = case.arena };
            if (is_wide) try extra.add("\x01\x00\x18\x00", "888", &numbers);
            if (case.oneIn(4)) {
                try extra.add("up", "214", &.{ 5 + name.len, 1, io.crc32.of(name, 0) });
                try extra.add(name, "", &.{});
            }
            try directory.add(if (case.oneIn(2)) "PK\x01\x02\x14\x03" else "PK\x01\x02\x14\x00", "22244442", &shared);
            try directory.add("", "222244", &.{ extra.bytes.items.len, 0, 0, 0, 0o100644 << 16, short[2] });
            for ([_][]const u8{ name, extra.bytes.items }) |part| try directory.add(part, "", &.{});
            count += 1;
        }
    }
    const place = [_]u64{ 0, 0, count, count, directory.bytes.items.len, file.bytes.items.len };
    try file.add(directory.bytes.items, "", &.{});
    if (is_wide and count > 0) {
        const offset = file.bytes.items.len;
        try file.add("PK\x06\x06", "822448888", &([_]u64{ 44, 45, 45 } ++ place));
        try file.add("PK\x06\x07", "484", &.{ 0, offset, 1 });
    }
    const comment = case.pick([]const u8, &.{ "", "", "of PK\x05\x06, which ends a zip" });
    try file.add("PK\x05\x06", "2222442", &(place ++ .{comment.len}));
    try file.add(comment, "", &.{});
    shard.rows = rows;
    shard.bytes = file.bytes.items;
    return stored(case, shard, "a.zip");
}

/// Tokens of two bytes and a mask of one. A document has up to two sequences.
pub fn pair(case: *Case) !Shard {
    const rows = try case.arena.alloc(Shard.Row, if (case.oneIn(60)) 250 + case.below(20) else case.below(7));
    const has_keys = !case.oneIn(3);
    var tokens: Record = .{ .arena = case.arena };
    var masks, var lengths, var pointers, var ends, var keys, var idx = @as([6]Record, @splat(tokens));
    try ends.add("", "8", &.{0});
    for (rows, 0..) |*row, number| {
        var count: usize = 0;
        for (0..case.below(3)) |_| {
            const length = case.below(40);
            try lengths.add("", "4", &.{length});
            try pointers.add("", "8", &.{tokens.bytes.items.len + 2 * count});
            count += length;
        }
        try ends.add("", "8", &.{lengths.bytes.items.len / 4});
        const noise = try case.arena.alloc(u8, 3 * count);
        case.random.bytes(noise);
        const members = try case.arena.dupe(Shard.Member, &.{ .{ .field = "tok", .payload = noise[count..] }, .{ .field = "mask", .payload = noise[0..count] } });
        row.* = if (has_keys) .{ .key = try keyOf(case, number), .members = members } else .{ .key = try case.arena.print("a/{d}", .{number}), .members = members[0..1] };
        try tokens.add(members[0].payload, "", &.{});
        try masks.add(members[1].payload, "", &.{});
        try keys.add(row.key, "1", &.{'\n'});
    }
    try idx.add("MMIDIDX\x00\x00", "8188", &.{ 1, 8, lengths.bytes.items.len / 4, rows.len + 1 });
    for ([_]Record{ lengths, pointers, ends }) |part| try idx.add(part.bytes.items, "", &.{});
    try case.storage.put(idx_path, &.{idx.bytes.items});
    if (has_keys) {
        try tokens.add(masks.bytes.items, "", &.{});
        const sums = .{ io.crc32.of(idx.bytes.items, 0), io.crc32.of(tokens.bytes.items, 0) };
        try case.storage.put(keys_path, &.{ try case.arena.print("ultar-keys 1\nidx {x:0>8}\nbin {x:0>8}\nfield tok uint16\nfield mask uint8\n\n", sums), keys.bytes.items });
    }
    return stored(case, .{ .path = "", .index_path = "", .bytes = tokens.bytes.items, .rows = rows, .seed = 0 }, "a.bin");
}

fn tar(case: *Case) !Shard {
    return .init(case.arena, 'a', case.random.int(u64), 'k');
}

/// Nothing checks these keys, so a mutation must not turn one into another.
fn keyOf(case: *Case, number: usize) ![]const u8 {
    return case.arena.print("k/{d}-{x}", .{ number, case.random.int(u64) });
}

fn stored(case: *Case, given: Shard, comptime path: [:0]const u8) !Shard {
    var shard = given;
    shard.path = path;
    shard.index_path = path ++ ".utix";
    try case.storage.put(path, &.{shard.bytes});
    return shard;
}

const Record = struct {
    arena: std.mem.Allocator,
    bytes: std.ArrayList(u8) = .empty,

    /// Each digit of `widths` is the bytes of one number.
    fn add(record: *Record, start: []const u8, widths: []const u8, numbers: []const u64) !void {
        try record.bytes.appendSlice(record.arena, start);
        for (widths, numbers) |width, number| try record.bytes.appendSlice(record.arena, std.mem.toBytes(number)[0 .. width - '0']);
    }
};
