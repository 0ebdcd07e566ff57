//! One seed of the simulation: shards are indexed, searched and read, each under faults.

const std = @import("std");
const Catalog = @import("catalog").Catalog;
const indexer = @import("indexer");
const utix = @import("utix");
const Case = @import("Case.zig");
const Shard = @import("Shard.zig");
const Upset = @import("Upset.zig");
const finding = @import("finding.zig");
const indexing = @import("indexing.zig");
const loading = @import("loading.zig");
const expect = Case.expect;

/// Returns whether no fault was dealt.
pub fn run(case: *Case) !bool {
    const descriptor = lowestFreeDescriptor();
    const shards = try case.arena.alloc(Shard, case.pick(usize, &.{ 1, 1, 2, 2, 3, 4 }));
    for (shards, 'a'..) |*shard, name| shard.* = try .create(case, @intCast(name));
    const reports = try index(case, shards);

    var catalog: Catalog = .init(case.arena);
    const fields: ?[]const []const u8 = if (case.oneIn(3)) case.pick([]const []const u8, &.{ &.{"BIN"}, &.{ "same", "json" }, &.{} }) else null;
    for (shards, reports) |shard, report| try catalog.append(.{
        .path = shard.path,
        .index_path = shard.index_path,
        .bytes = report.facts.bytes,
        .rows = .{ .count = report.facts.row_count, .digest = report.facts.digest },
        .fields = fields,
    });
    if (catalog.rowCount() > 0) {
        if (case.oneIn(3)) try finding.simulate(case, &catalog, shards);
        try loading.simulate(case, &catalog, shards);
    }
    expect(lowestFreeDescriptor() == descriptor, "a descriptor has leaked", .{});
    return case.faultCount() == 0;
}

/// A run under faults, and then a calm one that must finish the job.
fn index(case: *Case, shards: []Shard) ![]indexer.Report {
    var options: indexer.Options = .{
        .mode = case.pick(indexer.Options.Mode, &.{ .update, .force }),
        .format = case.pick(utix.Format, &.{ .msgpack, .msgpack, .msgpack, .msgpack, .rows, .jsonl }),
        .grouping = if (case.oneIn(4)) .adjacent else .key,
        .meta_rules = if (case.oneIn(3)) Shard.meta_rules else &.{},
    };
    options.checksums = options.format == .msgpack and case.oneIn(2);
    // Only where an index is there already can judging it meet a fault.
    const was_indexed = case.oneIn(8);
    if (was_indexed) _ = try indexing.run(case, shards, .{ .options = options });
    case.brewFaults();
    var upset: Upset = .init(case, shards, &.{ .truncate, .append, .replace, .remove });
    if (case.oneIn(5)) case.storage.event = &upset.event;
    const cancels = case.oneIn(8);
    const first = try indexing.run(case, shards, .{ .options = options, .cancels = cancels });
    case.calm();

    const published = try case.arena.alloc(?[]const u8, shards.len);
    for (shards, first, published) |*shard, report, *bytes| {
        bytes.* = case.storage.get(shard.index_path);
        if (report.failure()) |message| {
            expect(case.faultCount() > 0 or upset.hasHit(shard) or (cancels and report.outcome == .pending), "indexing fails without a fault: {s}", .{message});
            expect(case.heap.refused_count > 0 or report.outcome == .pending or std.mem.startsWith(u8, message, shard.path), "the error names no shard: {s}", .{message});
            expect(bytes.* == null or was_indexed or report.outcome == .pending, "an index is published despite: {s}", .{message});
        } else expect(bytes.* != null, "{s} is reported as indexed, and has no index", .{shard.path});
        if (!upset.hasHit(shard)) continue;
        bytes.* = null;
        if (upset.kind == .replace) shard.* = upset.replacement else try case.storage.put(shard.path, &.{shard.bytes});
    }

    options.mode = if (case.oneIn(3)) .force else .update;
    // An index remembers its options.
    const are_all_indexed = for (published) |bytes| {
        if (bytes == null) break false;
    } else true;
    if (are_all_indexed and options.format == .msgpack and case.oneIn(2)) options = .{ .mode = options.mode };
    const second = try indexing.run(case, shards, .{ .options = options });
    for (shards, second, published) |shard, report, earlier| {
        expect(report.outcome.isSuccess(), "indexing fails without a fault: {s}", .{report.text});
        expect(report.facts.row_count == shard.rows.len, "{s} has {d} rows, and its index {d}", .{ shard.path, shard.rows.len, report.facts.row_count });
        const bytes = earlier orelse continue;
        expect(std.mem.eql(u8, bytes, case.storage.get(shard.index_path).?), "two runs give different indexes of {s}", .{shard.path});
        expect(options.mode == .force or report.outcome == .current or bytes.len == 0, "the current index of {s} is made again", .{shard.path});
    }
    return second;
}

fn lowestFreeDescriptor() c_int {
    const descriptor = std.c.dup(2);
    _ = std.c.close(descriptor);
    return descriptor;
}
