//! Damaged headers and pax records, through the indexer. What it accepts must be readable.

const std = @import("std");
const tar = @import("tar");
const utix = @import("utix");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");
const indexing = @import("../indexing.zig");
const mutate = @import("mutate.zig");
const reading = @import("reading.zig");

const names: []const []const u8 = &.{ "k/0.bin", "k/0.json", "k/0.BIN", "k/1.txt", "k/1.same", "./k/0.bin", "k/", "", ".", "k/.x", "/", "k/0.", "__x__/a.b", "._a.b", "\xff.\xfe", "../k//2.json" };

pub fn run(case: *Case) !bool {
    var shard: Shard = try .create(case, 'a');
    for (0..mutate.rounds(case)) |_| shard.bytes = try damage(case, shard.bytes);
    if (case.oneIn(8)) shard.bytes.len = case.below(shard.bytes.len);
    try case.storage.put(shard.path, &.{shard.bytes});
    case.allow(.{ .fixed_bytes = 5 << 20, .input_bytes = shard.bytes.len });

    var setup: indexing.Setup = .{ .options = .{
        .mode = .force,
        .format = case.pick(utix.Format, &.{ .msgpack, .msgpack, .rows, .jsonl }),
        .grouping = if (case.oneIn(4)) .adjacent else .key,
        .salvage = case.oneIn(2),
        .meta_rules = Shard.meta_rules,
    } };
    if (setup.options.format == .msgpack and case.oneIn(3)) setup.options.key_rule = if (case.oneIn(2)) .folder else .@"last-dot";
    const first = (try indexing.run(case, &.{shard}, setup))[0];
    const index = case.storage.get(shard.index_path) orelse "";
    const second = (try indexing.run(case, &.{shard}, setup))[0];
    const is_same = std.mem.eql(u8, first.text, second.text) and std.mem.eql(u8, index, case.storage.get(shard.index_path) orelse "");
    Case.expect(is_same, "the result depends on how the shard is read: '{s}', '{s}'", .{ first.text, second.text });
    var json: std.Io.Writer.Allocating = .init(case.arena);
    try first.writeJson(case.arena, &json.writer, shard.path, shard.index_path);
    if (first.outcome != .indexed) return false;
    const is_readable = try reading.readAll(case, .{ .path = shard.path, .index_path = shard.index_path, .bytes = shard.bytes.len });
    Case.expect(is_readable, "the shard is indexed as {t}, and cannot be read", .{setup.options.format});
    return true;
}

fn damage(case: *Case, bytes: []u8) ![]u8 {
    var offset: usize = 0;
    var count: usize = 0;
    for (0..bytes.len / tar.block_bytes) |i| if (tar.header.isValid(bytes[i * tar.block_bytes ..][0..tar.block_bytes])) {
        count += 1;
        if (case.oneIn(count)) offset = i * tar.block_bytes;
    };
    const block = bytes[offset..][0..tar.block_bytes];
    switch (case.below(12)) {
        0...3 => return mutate.splice(case, bytes, offset, offset, try extension(case)),
        4 => {
            mutate.inPlace(case, bytes);
            return bytes;
        },
        5 => block[156] = case.pick(u8, "\x0001234567xXgLKSVDM"),
        6 => _ = try std.mem.print(block[124..135], "{o:0>11}", .{mutate.number(case) % (1 << 33)}),
        7 => std.mem.writeInt(u96, block[124..136], @as(u96, case.pick(u8, &.{ 0x80, 0x80, 0xff })) << 88 | mutate.number(case), .big),
        8, 9 => {
            const field = block[case.pick(usize, &.{ 0, 0, 157, 345 })..][0..100];
            const name = case.pick([]const u8, names);
            @memset(field, case.pick(u8, "\x00\x00\x00a/."));
            @memcpy(field[0..name.len], name);
        },
        10 => mutate.inPlace(case, block[case.pick(usize, &.{ 0, 124, 257, 345, 476, 500 })..][0..12]),
        else => {
            @memset(block, 0);
            return bytes;
        },
    }
    if (!case.oneIn(16)) tar.TestArchive.seal(block);
    return bytes;
}

/// A pax or long-name header, or a link.
fn extension(case: *Case) ![]const u8 {
    var archive: tar.TestArchive = .{ .gpa = case.arena };
    const flag = case.pick(u8, "xxxxgXLK11");
    var data: []const u8 = if (flag == 'L' or flag == 'K') case.pick([]const u8, names) else "";
    if (flag == 'x' or flag == 'g' or flag == 'X') for (0..case.below(4)) |_| {
        const key = case.pick([]const u8, &.{ "path", "linkpath", "size", "mtime", "GNU.sparse.name", "GNU.sparse.major", "GNU.sparse.size", "" });
        var value = if (std.mem.endsWith(u8, key, "size")) try case.arena.print("{d}", .{mutate.number(case)}) else case.pick([]const u8, names);
        if (case.oneIn(4)) value = try mutate.text(case, value, names);
        data = try case.arena.print("{s}{d:0>5} {s}={s}\n", .{ data, key.len + value.len + 8, key, value });
    };
    if (flag != '1' and case.oneIn(3)) data = try mutate.text(case, data, &.{ " ", "=", "\n", "\x00", "0", "-1", "a name of some length, which is repeated to pass the limit/" });
    for (0..if (case.oneIn(40)) 60 + case.below(8) else 1) |_| {
        try archive.add(.{ .name = case.pick([]const u8, names), .flag = flag, .payload = data, .link_target = case.pick([]const u8, names) });
    }
    return archive.bytes.items;
}
