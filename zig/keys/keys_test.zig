//! What only the engine's own settings can show: spilling, and the number of reads.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const io = @import("io");
const utix = @import("utix");
const Catalog = @import("catalog").Catalog;
const Reader = @import("catalog").Reader;
const Finder = @import("Finder.zig");
const List = @import("List.zig");
const Update = @import("Update.zig");
const Progress = @import("segment.zig").Progress;

const row_count = 20_000;

/// One index on simulated storage. Key indexes are built in a real folder, and then copied there.
const Fixture = struct {
    arena: std.heap.ArenaAllocator,
    temporary: testing.TmpDir,
    folder: []const u8 = "",
    simulator: io.Simulator,
    reader: Reader = undefined,
    catalog: Catalog,
    shard: List.Shard = undefined,

    fn init(fixture: *Fixture, seed: u64) !void {
        fixture.* = .{ .arena = .init(gpa), .temporary = testing.tmpDir(.{}), .simulator = .init(gpa, seed), .catalog = .init(gpa) };
        const arena = fixture.arena.allocator();
        fixture.folder = try arena.print(".zig-cache/tmp/{s}/", .{fixture.temporary.sub_path});
        var writer: utix.Writer = .{ .gpa = arena, .format = .msgpack, .queries = &.{} };
        for (0..row_count) |number| try writer.add(try arena.print("{d}", .{number}), &.{}, &.{});
        const index_path = try std.mem.concatWithSentinel(arena, u8, &.{ fixture.folder, "a.tar.utix" }, 0);
        try fixture.simulator.put(index_path, try writer.finish(.{}, ""));
        try fixture.catalog.append(.{ .index_path = index_path, .rows = .{ .count = row_count, .digest = writer.digest } });
        fixture.shard = .{ .name = "a.tar", .content = .{ .row_count = row_count, .digest = writer.digest } };
        var reason: []const u8 = "";
        fixture.reader.init(try .init(gpa, .{ .simulator = &fixture.simulator }, &reason), Reader.cache_bytes_walking);
    }

    fn deinit(fixture: *Fixture) void {
        fixture.reader.deinit();
        fixture.catalog.deinit();
        fixture.simulator.deinit();
        fixture.temporary.cleanup();
        fixture.arena.deinit();
    }

    /// Returns the segment's bytes.
    fn build(fixture: *Fixture, memory_bytes: u64) ![]const u8 {
        const arena = fixture.arena.allocator();
        var progress: Progress = .{};
        try Update.run(&.{
            .reader = &fixture.reader,
            .arena = arena,
            .folder = fixture.folder,
            .shards = &.{fixture.shard},
            .is_whole = true,
            .force = true,
            .memory_bytes = memory_bytes,
            .progress = &progress,
        });
        const path = try List.segmentPath(arena, fixture.folder, List.layoutOf(&.{fixture.shard}));
        const bytes = (try io.Storage.readFile(.{}, arena, path)).?;
        try fixture.simulator.put(path, &.{bytes});
        return bytes;
    }

    fn newFinder(fixture: *Fixture) !Finder {
        var finder: Finder = try .init(&fixture.reader, fixture.arena.allocator(), &fixture.catalog);
        try finder.add(fixture.folder, try List.encode(.{ .segments = &.{&.{fixture.shard}} }, fixture.arena.allocator()));
        return finder;
    }
};

test "a segment is the same however little memory its build has" {
    var fixture: Fixture = undefined;
    try fixture.init(1);
    defer fixture.deinit();
    const roomy = try fixture.build(1 << 30);
    for ([_]u64{ 0, 10_000, 100_000 }) |memory_bytes| try testing.expectEqualSlices(u8, roomy, try fixture.build(memory_bytes));
}

test "a lookup reads a segment twice, and then not again" {
    var fixture: Fixture = undefined;
    try fixture.init(2);
    defer fixture.deinit();
    _ = try fixture.build(1 << 30);
    var finder = try fixture.newFinder();
    defer finder.deinit();
    fixture.simulator.hiccup_rate = 0;
    for ([_]u64{ 2, 0 }) |read_count| {
        fixture.simulator.read_count = 0;
        try finder.find(.{ .keys = &.{"absent"} });
        try testing.expectEqual(read_count, fixture.simulator.read_count);
    }
}
