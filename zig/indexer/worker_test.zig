//! Workers on simulated storage: however a shard is read, its index is the same.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const io = @import("io");
const tar = @import("tar");
const Context = @import("Context.zig");
const Options = @import("Options.zig");
const Shard = @import("discovery.zig").Shard;
const Worker = @import("Worker.zig");

const Setup = struct {
    options: Options = .{ .mode = .force, .salvage = true, .meta_rules = &.{".json:.n"} },
    tuning: Context.Tuning = .{},
};

/// The caller clears the report's text.
fn index(simulator: *io.Simulator, setup: Setup) !Shard {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var problem: []const u8 = "";
    var shard: Shard = .{ .path = "a.tar", .index_path = "a.tar.utix" };
    var board: Worker.Board = .{ .shards = &.{&shard}, .worker_count = 1 };
    var worker: Worker = .{ .board = &board, .job_count_max = 1, .context = .{
        .gpa = gpa,
        .options = &setup.options,
        .rules = try .parse(arena.allocator(), setup.options.meta_rules orelse &.{}, &problem),
        .tuning = setup.tuning,
        .progress = &board.progress,
        .loop = try .init(gpa, .{ .depth = setup.options.queue_depth, .simulator = simulator }, &problem),
        .pages = try .init(2 << 20),
    } };
    defer worker.deinit();
    worker.run();
    return shard;
}

/// Members of many sizes, among them payloads that are tars, start like headers, or are zeros.
fn randomArchive(random: std.Random, member_count: usize, depth: usize) !tar.TestArchive {
    var archive: tar.TestArchive = .{};
    const size_max = ([_]usize{ 600, 9000, 70_000 })[random.uintLessThan(usize, 3)];
    var buffer: [64]u8 = undefined;
    for (0..member_count) |i| {
        const name = try std.mem.print(&buffer, "{s}{d}.{s}", .{ if (depth > 0) "inner" else "", i / 2, if (i % 2 == 0) "bin" else "json" });
        var payload: tar.TestArchive = .{};
        defer payload.deinit();
        switch (if (i % 2 == 1) 99 else random.uintLessThan(u8, 10)) {
            0, 1 => if (depth == 0) {
                payload = try randomArchive(random, random.uintAtMost(usize, 12), depth + 1);
            },
            2 => for (0..random.uintAtMost(usize, 30)) |_| try payload.add(.{ .name = "inner.lie", .size = random.uintAtMost(u64, 99_999) }),
            3 => try payload.bytes.appendNTimes(gpa, 0, random.uintAtMost(usize, size_max)),
            99 => try payload.bytes.print(gpa, "{{\"n\": {d}, \"pad\": \"{s: <[2]}\"}}", .{ i, "", random.uintAtMost(usize, size_max / 8) }),
            else => try payload.bytes.appendNTimes(gpa, random.int(u8), random.uintAtMost(usize, size_max)),
        }
        if (random.boolean()) try archive.addPax("path", name);
        try archive.add(.{ .name = name, .payload = payload.bytes.items });
        if (i % 2 == 1 and random.uintLessThan(u8, 30) == 0) try archive.end();
    }
    if (random.uintLessThan(u8, 4) > 0 or member_count == 0) try archive.end();
    return archive;
}

test "the index is the same for every depth, slab size and count of scouts" {
    var split_count: usize = 0;
    for (0..60) |seed| {
        errdefer std.debug.print("seed {d}\n", .{seed});
        var prng: std.Random.DefaultPrng = .init(seed);
        const random = prng.random();
        const member_count = 2 * random.intRangeAtMost(usize, 1, 100);
        var archive = try randomArchive(random, member_count, 0);
        defer archive.deinit();
        const bytes = archive.bytes.items;
        const is_damaged = seed % 3 == 0 and bytes.len > 4096;
        if (is_damaged) for (0..200) |_| {
            bytes[random.intRangeLessThan(usize, bytes.len / 2, bytes.len)] ^= 1;
        };
        var simulator: io.Simulator = .init(gpa, seed);
        defer simulator.deinit();
        try simulator.put("a.tar", &.{bytes[0 .. bytes.len - if (is_damaged) random.uintAtMost(usize, 2000) else 0]});

        var setup: Setup = .{};
        setup.options.queue_depth = 1;
        setup.options.checksums = seed % 4 == 1;
        var plain = try index(&simulator, setup);
        defer plain.report.clearText(gpa);
        try testing.expectEqual(.indexed, plain.report.outcome);
        if (!is_damaged) try testing.expectEqual(member_count / 2, plain.report.facts.row_count);
        const expected = try gpa.dupe(u8, simulator.get("a.tar.utix").?);
        defer gpa.free(expected);
        try testing.expectEqual(null, std.mem.find(u8, expected, "inner"));

        for (0..6) |_| {
            setup.options.queue_depth = random.intRangeAtMost(u32, 2, 64);
            setup.tuning = .{
                .slab_bytes = 4096 * random.intRangeAtMost(u64, 1, 32),
                .stretch_strides_min = random.uintAtMost(u64, 3),
                .splits_dense = random.boolean(),
            };
            var shard = try index(&simulator, setup);
            defer shard.report.clearText(gpa);
            try testing.expectEqual(.indexed, shard.report.outcome);
            try testing.expectEqualSlices(u8, expected, simulator.get("a.tar.utix").?);
            split_count += @intFromBool(shard.report.bytes_read > bytes.len + 8192);
        }
    }
    // Only overlapping scouts read more than the shard holds.
    try testing.expect(split_count > 20);
}

test "a shard that changes during its scan fails" {
    var prng: std.Random.DefaultPrng = .init(12);
    var archive = try randomArchive(prng.random(), 20, 0);
    defer archive.deinit();
    var simulator: io.Simulator = .init(gpa, 0);
    defer simulator.deinit();
    try simulator.put("a.tar", &.{archive.bytes.items});
    simulator.touches_on_read = true;
    var shard = try index(&simulator, .{});
    defer shard.report.clearText(gpa);
    try testing.expect(std.mem.find(u8, shard.report.failure().?, "changed while") != null);
    try testing.expectEqual(null, simulator.get("a.tar.utix"));
}

test "what is salvaged before a cut in long headers does not depend on the slab" {
    var archive: tar.TestArchive = .{};
    defer archive.deinit();
    var buffer: [16]u8 = undefined;
    for (0..41) |i| try archive.add(.{ .name = try std.mem.print(&buffer, "{d}.bin", .{i}) });
    try archive.add(.{ .name = "PaxHeader", .flag = 'x', .size = 100_000 });
    for (0..40) |_| try archive.add(.{ .name = "40.bin" });
    for ([_]u64{ 4096, 1 << 17 }) |slab_bytes| {
        var simulator: io.Simulator = .init(gpa, 0);
        defer simulator.deinit();
        try simulator.put("a.tar", &.{archive.bytes.items[0 .. archive.bytes.items.len - 200]});
        var shard = try index(&simulator, .{ .tuning = .{ .slab_bytes = slab_bytes } });
        defer shard.report.clearText(gpa);
        try testing.expectEqual(.indexed, shard.report.outcome);
        // The block at the cut has the last row's key, so that row is in doubt.
        try testing.expectEqual(40, shard.report.facts.row_count);
    }
}
