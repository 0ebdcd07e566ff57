//! What a load costs, and how far a fault reaches. `ultar-shake` covers faults at large.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Catalog = @import("catalog").Catalog;
const Batch = @import("Batch.zig");
const Loader = @import("Loader.zig");

const shard_count = 3;
const shard_rows = 300;

const Fixture = struct {
    simulator: io.Simulator,
    catalog: Catalog,

    /// A row has one member, whose bytes follow from its number.
    fn payloadOf(row_number: u64, buffer: *[2000]u8) []const u8 {
        var prng: std.Random.DefaultPrng = .init(row_number);
        const payload = buffer[0..prng.random().uintLessThan(usize, buffer.len)];
        prng.random().bytes(payload);
        return payload;
    }

    fn init(fixture: *Fixture, seed: u64) !void {
        fixture.* = .{ .simulator = .init(gpa, seed), .catalog = .init(gpa) };
        inline for (0..shard_count) |shard| {
            const path = std.fmt.comptimePrint("{d}.tar", .{shard});
            var archive: tar.TestArchive = .{};
            defer archive.deinit();
            var writer: utix.Writer = .{ .gpa = gpa, .format = .msgpack, .queries = &.{} };
            defer writer.deinit();
            for (shard * shard_rows..(shard + 1) * shard_rows) |row_number| {
                var buffer: [2000]u8 = undefined;
                var name_buffer: [16]u8 = undefined;
                const name = try std.mem.print(&name_buffer, "{d}.x", .{row_number});
                const payload = payloadOf(row_number, &buffer);
                const offset = archive.bytes.items.len;
                try archive.add(.{ .name = name, .payload = payload });
                const headers: utix.Headers = .{ .offset = offset, .bytes = 512, .check = tar.scanner.check(archive.bytes.items[offset..][0..512]) };
                try writer.add(name[0 .. name.len - 2], &.{.{ .field = "x", .headers = headers, .size = payload.len }}, &.{});
            }
            try archive.end();
            const bytes = archive.bytes.items.len;
            var publish: io.Request.Publish = .{ .path = "", .owner = gpa, .pieces = try writer.finish(.{ .shard_bytes = bytes, .end_marker_offset = bytes - 1024 }, "") };
            defer publish.release();
            try fixture.simulator.put(path, &.{archive.bytes.items});
            try fixture.simulator.put(path ++ ".utix", publish.pieces);
            try fixture.catalog.add(.{
                .paths = path ++ "\x00",
                .index_paths = path ++ ".utix\x00",
                .facts = &.{.{ .bytes = bytes, .row_count = shard_rows, .digest = writer.digest }},
                .fields = null,
            });
        }
    }

    fn deinit(fixture: *Fixture) void {
        fixture.catalog.deinit();
        fixture.simulator.deinit();
    }

    const Run = struct { budget_bytes: u64 = 1 << 26, together: bool = false, has_cache: bool = true };

    /// Checks every row that is given, and returns how many failed.
    fn read(fixture: *Fixture, row_numbers: []const u64, run: Run) !usize {
        var loader: Loader = undefined;
        var reason: []const u8 = "";
        try loader.init(gpa, .{
            .catalog = &fixture.catalog,
            .budget_bytes = run.budget_bytes,
            .thread_count = 0,
            .is_shuffled = true,
            .loop = .{ .depth = 16, .simulator = &fixture.simulator },
        }, &reason);
        defer loader.stop();
        const resolver = &loader.fetchers.items[0].resolver.?;
        if (!run.has_cache) resolver.bytes_max, resolver.cache.bytes_max = .{ 0, 0 };
        try loader.push(@ptrCast(row_numbers), run.together);

        var failure_count: usize = 0;
        var rest = row_numbers;
        while (rest.len > 0) {
            const batch = (try loader.next(.never)).?;
            defer loader.release(batch);
            // A batch may always be read, and its buffer is rounded up.
            try testing.expect(loader.pipeline.charged_bytes <= 2 * run.budget_bytes + 200_000);
            for (batch.rows.items, 0..) |row, i| {
                defer rest = rest[1..];
                failure_count += @intFromBool(row.failure != 0);
                if (row.failure != 0) continue;
                var buffer: [2000]u8 = undefined;
                const entry = batch.entries.items[row.entry_end - 1];
                try testing.expectEqual(rest[0], try std.fmt.parseInt(u64, batch.keyOf(i), 10));
                try testing.expectEqualSlices(u8, payloadOf(rest[0], &buffer), entry.data.?[0..entry.size]);
            }
        }
        try testing.expectEqual(run.has_cache, resolver.lookahead.copied_count == 1);
        try testing.expectEqual(0, resolver.lookahead.copies.len);
        try testing.expect(resolver.lookahead.shelves.shelves.len <= 2);
        return failure_count;
    }
};

fn allRows() [shard_count * shard_rows]u64 {
    var numbers: [shard_count * shard_rows]u64 = undefined;
    for (&numbers, 0..) |*number, i| number.* = i;
    return numbers;
}

test "reading ahead keeps to the budget" {
    var fixture: Fixture = undefined;
    try fixture.init(0);
    defer fixture.deinit();
    for ([_]u64{ 1, 20_000, 300_000 }) |budget_bytes| try testing.expectEqual(0, try fixture.read(&allRows(), .{ .budget_bytes = budget_bytes }));
}

test "neighbours merge into one read, even when they are asked for out of order" {
    var fixture: Fixture = undefined;
    try fixture.init(1);
    defer fixture.deinit();
    fixture.simulator.hiccup_rate = 0;
    var numbers = allRows();
    var prng: std.Random.DefaultPrng = .init(1);
    prng.random().shuffle(u64, &numbers);
    try testing.expectEqual(0, try fixture.read(&numbers, .{ .together = true }));
    // For each shard: the index's root, its two blocks, the end marker, and all the rows.
    try testing.expect(fixture.simulator.read_count <= 5 * shard_count);
}

test "rows that were copied out of their blocks are the same rows, and are checked alike" {
    var fixture: Fixture = undefined;
    try fixture.init(3);
    defer fixture.deinit();
    fixture.simulator.get("1.tar").?[0] ^= 1;
    var numbers: [8][shard_count * shard_rows]u64 = @splat(allRows());
    var prng: std.Random.DefaultPrng = .init(3);
    prng.random().shuffle(u64, @ptrCast(&numbers));
    try testing.expectEqual(numbers.len, try fixture.read(@ptrCast(&numbers), .{ .has_cache = false }));
}

test "a changed header fails its own row, and a moved end marker the whole shard" {
    var fixture: Fixture = undefined;
    try fixture.init(2);
    defer fixture.deinit();
    const shard = fixture.simulator.get("1.tar").?;
    shard[0] ^= 1;
    try testing.expectEqual(1, try fixture.read(&allRows(), .{}));
    shard[shard.len - 1024] = 'a';
    try testing.expectEqual(shard_rows, try fixture.read(&allRows(), .{}));
}

test "no memory is set aside for a member or a link that lies past the shard's end" {
    var batch: Batch = .{};
    defer batch.deinit(gpa);
    const headers: utix.Headers = .{ .offset = 0, .bytes = 32 << 20, .check = 0 };
    try batch.addIndexed(gpa, "x", &.{ .bytes = 4096 }, &.{ .field = "x", .headers = headers, .size = 0, .link = headers }, false);
    try testing.expect(batch.range_bytes <= 4096);
}

test "a block is found through a full later page of the directory" {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var writer: utix.Writer = .{ .gpa = arena.allocator(), .format = .msgpack, .queries = &.{} };
    for (0..500 * utix.Block.row_count_max) |_| try writer.add("a", &.{}, &.{});
    var simulator: io.Simulator = .init(gpa, 0);
    defer simulator.deinit();
    try simulator.put("a.utix", try writer.finish(.{}, ""));
    var reason: []const u8 = "";
    var reader: @import("catalog").Reader = undefined;
    reader.init(try .init(gpa, .{ .simulator = &simulator }, &reason), 1 << 20);
    defer reader.deinit();
    for ([_]u64{ 240, 499 }) |block_index| {
        const page = try reader.load(try reader.cache.acquireBlock(&.{ .index_path = "a.utix" }, block_index));
        try testing.expectEqual(utix.Block.row_count_max, page.block.rowCount());
    }
}
