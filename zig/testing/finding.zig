//! Drives the real key finder over a case's storage, and compares what it gives with the model.

const std = @import("std");
const Catalog = @import("catalog").Catalog;
const Reader = @import("catalog").Reader;
const keys = @import("keys");
const Case = @import("Case.zig");
const Shard = @import("Shard.zig");
const Layout = keys.Layout;
const expect = Case.expect;

pub const Segment = struct { path: []const u8, layout: Layout };
pub const KeyIndex = struct { list: []const u8, segments: []const Segment };

pub fn simulate(case: *Case, catalog: *const Catalog, shards: []const Shard) !void {
    const key_index = try write(case, catalog, shards);
    case.brewFaults();
    defer case.calm();
    const fault_count = case.faultCount();
    const is_whole = search(case, catalog, shards, key_index.list, .every_row) catch |err| if (err == error.OutOfMemory) false else return err;
    expect(is_whole or case.faultCount() > fault_count, "a lookup fails without a fault", .{});
}

/// Writes the segments as docs/formats.md has them. The real builder needs a real folder.
pub fn write(case: *Case, catalog: *const Catalog, shards: []const Shard) !KeyIndex {
    const arena = case.arena;
    var listed: std.ArrayList([]const keys.List.Shard) = .empty;
    var segments: std.ArrayList(Segment) = .empty;
    var covered: std.ArrayList(keys.List.Shard) = .empty;
    var hashes: std.ArrayList(u64) = .empty;
    for (shards, catalog.sources.items, 1..) |shard, source, count| {
        if (shard.rows.len > 0) try covered.append(arena, .{ .name = shard.path, .content = .{ .row_count = shard.rows.len, .digest = source.rows.?.digest } });
        for (shard.rows) |row| try hashes.append(arena, Layout.hash(row.key));
        if (covered.items.len == 0 or (count < shards.len and case.oneIn(2))) continue;
        const layout = keys.List.layoutOf(covered.items);
        const path = try keys.List.segmentPath(arena, "", layout);
        try case.storage.put(path, try encodeSegment(arena, layout, hashes.items));
        try segments.append(arena, .{ .path = path, .layout = layout });
        try listed.append(arena, try covered.toOwnedSlice(arena));
        hashes.items.len = 0;
    }
    return .{ .list = try keys.List.encode(.{ .segments = listed.items }, arena), .segments = segments.items };
}

fn encodeSegment(arena: std.mem.Allocator, layout: Layout, hashes: []const u64) ![]const []const u8 {
    var entries: std.ArrayList(Layout.Entry) = .empty;
    const buckets = try arena.alloc(Layout.Bucket, layout.bucketCount());
    for (buckets, 0..) |*bucket, bucket_index| {
        const start = entries.items.len;
        for (hashes, 0..) |hash, row| if (layout.bucketOf(hash) == bucket_index) try entries.append(arena, layout.entryOf(hash, row));
        std.mem.sortUnstable(Layout.Entry, entries.items[start..], {}, std.sort.asc(Layout.Entry));
        bucket.* = .{ .start = start, .count = @intCast(entries.items.len - start), .check = layout.checkOf(bucket_index, entries.items[start..]) };
    }
    const header = try arena.dupe(u8, std.mem.asBytes(&Layout.Header{ .id = layout.id, .row_count = layout.row_count }));
    return arena.dupe([]const u8, &.{ header, std.mem.sliceAsBytes(entries.items), std.mem.sliceAsBytes(buckets) });
}

/// A forged key index may hide a row, but not give one that has another key.
pub const Demand = enum { every_row, no_wrong_row };

/// Looks keys up a few times with one finder, and returns whether it always gave an answer.
pub fn search(case: *Case, catalog: *const Catalog, shards: []const Shard, list: []const u8, demand: Demand) !bool {
    var reason: []const u8 = "";
    var reader: Reader = undefined;
    reader.init(try .init(case.heap.allocator(), case.loopOptions(), &reason), case.pick(u64, &.{ 0, 1 << 20 }));
    defer reader.deinit();
    var finder: keys.Finder = try .init(&reader, case.arena, catalog);
    defer finder.deinit();
    finder.add("", list) catch return false;
    if (finder.cover.firstUncovered() != null) return false;
    if (case.oneIn(2)) finder.buckets.cache.bytes_max = 0;
    if (case.oneIn(2)) finder.key_blocks.cache.bytes_max = 0;

    var is_whole = !case.oneIn(4) or !std.meta.isError(finder.verify(0, finder.cover.bucket_count));
    for (0..2) |_| {
        const wanted = try case.arena.alloc([]const u8, case.below(6));
        for (wanted) |*key| key.* = try case.arena.print("k/{d}", .{case.below(2 + shards[case.below(shards.len)].rows.len)});
        finder.find(.{ .keys = wanted }) catch {
            is_whole = false;
            continue;
        };
        for (finder.matches.items) |match| {
            const place = catalog.locate(match.row_number);
            const key = shards[place.source_index].rows[place.row_index].key;
            expect(std.mem.eql(u8, key, wanted[match.key_index]), "the key {s} leads to the row {s}", .{ wanted[match.key_index], key });
        }
        if (demand == .no_wrong_row) continue;
        var count: usize = 0;
        for (wanted) |key| for (shards) |shard| for (shard.rows) |row| {
            count += @intFromBool(std.mem.eql(u8, row.key, key));
        };
        expect(finder.matches.items.len == count, "{d} rows are found, of {d}", .{ finder.matches.items.len, count });
    }
    return is_whole;
}
