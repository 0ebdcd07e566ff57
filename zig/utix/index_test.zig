//! Rows through the writer and back, whole and damaged.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const utix = @import("root.zig");

const row_count = 2 * utix.Block.row_count_max + 3;

fn membersOf(row_index: u64) [2]utix.Member {
    const offset = row_index << 33;
    const checksum: u32 = @truncate(row_index *% 0x85ebca6b);
    return .{
        .{ .field = "jpg", .headers = .{ .offset = offset, .bytes = 1536, .check = @truncate(row_index *% 0x9e3779b9) }, .size = row_index << 24, .checksum = checksum },
        .{ .field = if (row_index % 3 == 0) "a.b" else "\xff", .headers = .{ .offset = offset + 4096, .bytes = 512, .check = 7 }, .size = 0, .checksum = 0 },
    };
}

fn write(format: utix.Format, count: usize) ![]u8 {
    var writer: utix.Writer = .{ .gpa = gpa, .format = format, .queries = &.{ ".a", ".b" } };
    defer writer.deinit();
    var buffer: [32]u8 = undefined;
    for (0..count) |i| {
        try writer.add(try std.mem.print(&buffer, "d/{d}", .{i}), &membersOf(i), &.{ &.{@intCast(i % 100)}, "\xa1x" });
    }
    const pieces = try writer.finish(.{ .shard_bytes = 1 << 50 }, utix.msgpack.nil);
    defer gpa.free(pieces);
    defer for (pieces) |piece| gpa.free(piece);
    return std.mem.concat(gpa, u8, pieces);
}

test "every format gives back the rows that were written" {
    for (std.enums.values(utix.Format)) |format| {
        const written = try write(format, row_count);
        defer gpa.free(written);
        try testing.expectEqual(format == .msgpack, utix.Header.hasMagic(written));
        var place: u64 = 0;
        const bytes = if (format == .msgpack) try gpa.dupe(u8, written) else try utix.legacy.convert(gpa, written, 0, &place);
        defer gpa.free(bytes);

        const header: utix.Header = try .decode(bytes, bytes.len);
        try testing.expectEqual(row_count, header.row_count);
        for (0..row_count) |i| {
            const block = try utix.image.block(bytes, &header, i / utix.Block.row_count_max);
            const at = i % utix.Block.row_count_max;
            var buffer: [32]u8 = undefined;
            try testing.expectFmt(try std.mem.print(&buffer, "d/{d}", .{i}), "{s}{s}", .{ block.key(at)[0], block.key(at)[1] });
            try testing.expectEqualSlices(u8, &.{@intCast(i % 100)}, block.value(0, at));
            const start, const end = block.memberSpan(at);
            for (membersOf(i), start..end) |expected, member_index| {
                const found = block.member(member_index);
                if (format == .msgpack) try testing.expectEqualDeep(expected, found);
                try testing.expectEqualStrings(expected.field, found.field);
                try testing.expectEqual(expected.payloadOffset(), found.payloadOffset());
                try testing.expectEqual(expected.size, found.size);
            }
        }
    }
}

fn verify(bytes: []const u8) !void {
    const header: utix.Header = try .decode(bytes, bytes.len);
    _ = try utix.image.verify(bytes, &header);
}

test "a cut, or a change to any byte, is noticed" {
    const bytes = try write(.msgpack, 5);
    defer gpa.free(bytes);
    try verify(bytes);
    for (bytes, 0..) |*byte, offset| {
        try testing.expect(std.meta.isError(verify(bytes[0..offset])));
        byte.* ^= 0x10;
        try testing.expect(std.meta.isError(verify(bytes)));
        byte.* ^= 0x10;
    }
}

test "a block that passes validation is safe to walk, whatever its checksum" {
    const bytes = try write(.msgpack, 9);
    defer gpa.free(bytes);
    const header: utix.Header = try .decode(bytes, bytes.len);
    var prng: std.Random.DefaultPrng = .init(3);
    var walked_count: usize = 0;
    for (0..20_000) |_| {
        const mutant = try gpa.dupe(u8, bytes[header.blocksOffset()..header.summary_offset]);
        defer gpa.free(mutant);
        for (0..2) |_| mutant[prng.random().uintLessThan(usize, mutant.len)] = prng.random().int(u8);
        const block = utix.Block.decode(mutant, 9) catch continue;
        for (0..9) |i| {
            std.mem.doNotOptimizeAway(block.key(i));
            const start, const end = block.memberSpan(i);
            for (start..end) |member_index| std.mem.doNotOptimizeAway(block.member(member_index).payloadOffset());
            for (0..block.queryCount()) |query_index| std.mem.doNotOptimizeAway(block.value(query_index, i));
        }
        walked_count += 1;
    }
    try testing.expect(walked_count > 100);
}

test "a mutated file of an older format converts to a sound index or is refused" {
    var prng: std.Random.DefaultPrng = .init(5);
    for ([_]utix.Format{ .rows, .jsonl }) |format| for (0..1500) |_| {
        const bytes = try write(format, 3);
        defer gpa.free(bytes);
        bytes[prng.random().uintLessThan(usize, bytes.len)] = prng.random().int(u8);
        var place: u64 = 0;
        const converted = utix.legacy.convert(gpa, bytes, 0, &place) catch continue;
        defer gpa.free(converted);
        try verify(converted);
    };
}

test "a manifest finds its shards and notices damage" {
    var builder: utix.Manifest.Builder = .{};
    defer builder.deinit(gpa);
    for ([_][]const u8{ "a.tar", "b/a.tar", "c.tar" }, 0..) |name, i| {
        try builder.add(gpa, name, .{ .bytes = 10240, .row_count = i, .digest = ~i });
    }
    const bytes = try builder.encode(gpa);
    defer gpa.free(bytes);
    const manifest: utix.Manifest = try .decode(bytes);
    try testing.expectEqual(1, manifest.find("b/a.tar").?.row_count);
    try testing.expectEqual(null, manifest.find("b.tar"));
    for (bytes) |*byte| {
        byte.* ^= 1;
        try testing.expect(std.meta.isError(utix.Manifest.decode(bytes)));
        byte.* ^= 1;
    }
}

test "a block cannot claim more fields than it has bytes" {
    const Block = utix.Block;
    const column = utix.column;
    for ([_]usize{ 1, 10_000 }) |field_count| {
        var arena: std.heap.ArenaAllocator = .init(gpa);
        defer arena.deinit();
        var rows: column.Builders(Block.Rows) = .{};
        try rows.key_prefix.append(arena.allocator(), "");
        try rows.key_suffix.append(arena.allocator(), "a");
        try rows.member_end.append(arena.allocator(), 0);
        for (0..field_count) |_| try rows.field_name.append(arena.allocator(), "");
        var bytes: std.ArrayList(u8) = .empty;
        try bytes.append(arena.allocator(), 0x92);
        try column.encodeTable(Block.Rows, .{ .gpa = arena.allocator(), .out = &bytes }, &rows);
        try column.encodeTable(Block.Metadata, .{ .gpa = arena.allocator(), .out = &bytes }, &.{});
        try testing.expectEqual(field_count > 1, std.meta.isError(Block.decode(bytes.items, 1)));
    }
}
