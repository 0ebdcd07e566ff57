//! Asks all that can be asked of an index that no model describes.

const std = @import("std");
const catalogs = @import("catalog");
const loader = @import("loader");
const Case = @import("../Case.zig");
const loading = @import("../loading.zig");

/// Lists every row with its metadata, and loads it. Returns whether all of that succeeded.
pub fn readAll(case: *Case, given: catalogs.Source) !bool {
    var reason: []const u8 = "";
    var reader: catalogs.Reader = undefined;
    reader.init(try .init(case.heap.allocator(), case.loopOptions(), &reason), catalogs.Reader.cache_bytes_walking);
    defer reader.deinit();
    const root = reader.load(try reader.cache.acquireRoot(&given)) catch return false;
    var source = given;
    source.rows = .{ .count = root.header.row_count, .digest = root.header.digest };
    var catalog: catalogs.Catalog = .init(case.arena);
    try catalog.append(source);
    var is_whole = !std.meta.isError(reader.load(try reader.cache.acquireSummary(&given)));
    if (catalog.rowCount() == 0) return is_whole;

    for ([_]?[]const u8{ null, ".n", ".tags" }) |query| {
        var listing: catalogs.Listing = .{};
        defer listing.deinit(reader.gpa);
        var cursor: catalogs.Cursor = .{ .reader = &reader, .catalog = &catalog, .rows = .{ .range = .{ .start = 0, .end = catalog.rowCount() } } };
        defer cursor.deinit();
        listing.fill(&cursor, if (query == null) .{ .keys = true, .members = true, .seeds = &.{0} } else .{ .query = query }) catch {
            is_whole = false;
        };
    }

    // The simulator serves one loop at a time.
    reader.loop.drain();
    const requests = try case.arena.alloc(loader.Loader.Request, catalog.rowCount());
    for (requests, 0..) |*request, row_number| request.* = .{ .row_number = @intCast(row_number) };
    var toucher: Toucher = .{ .left_count = requests.len };
    try loading.consume(case, &catalog, requests, &toucher);
    return is_whole and toucher.failure_count == 0;
}

const Toucher = struct {
    left_count: usize,
    failure_count: usize = 0,

    pub fn see(toucher: *Toucher, batch: *const loader.Batch) bool {
        var start: usize = 0;
        for (batch.rows.items) |row| {
            defer start = row.entry_end;
            toucher.failure_count += @intFromBool(row.failure != 0);
            if (row.failure == 0) for (batch.entries.items[start..row.entry_end]) |entry| std.mem.doNotOptimizeAway(std.hash.Wyhash.hash(0, loading.payloadOf(entry)));
        }
        toucher.left_count -= batch.rows.items.len;
        return toucher.left_count > 0;
    }
};
