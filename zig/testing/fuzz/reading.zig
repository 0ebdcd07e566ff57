//! Asks all that can be asked of an index that a model describes in part, or not at all.

const std = @import("std");
const catalogs = @import("catalog");
const loader = @import("loader");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");
const loading = @import("../loading.zig");

/// What deflate adds to the memory that a byte of input may take.
pub const inflation = 64;

/// Lists every row with its metadata, and loads it. Returns whether all of that succeeded.
pub fn readAll(case: *Case, given: catalogs.Source) !bool {
    return read(case, given, &.{});
}

/// The same. A member that is given under a name of the model must have the model's bytes.
pub fn readChecked(case: *Case, shard: Shard, model: []const Shard.Row) !bool {
    return read(case, .{ .path = shard.path, .index_path = shard.index_path, .bytes = shard.bytes.len }, model);
}

fn read(case: *Case, given: catalogs.Source, model: []const Shard.Row) !bool {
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
    var toucher: Toucher = .{ .left_count = requests.len, .model = model };
    try loading.consume(case, &catalog, requests, &toucher);
    return is_whole and toucher.failure_count == 0;
}

const Toucher = struct {
    left_count: usize,
    model: []const Shard.Row,
    failure_count: usize = 0,

    pub fn see(toucher: *Toucher, batch: *const loader.Batch) bool {
        var start: usize = 0;
        for (batch.rows.items, 0..) |row, row_index| {
            defer start = row.entry_end;
            toucher.failure_count += @intFromBool(row.failure != 0);
            if (row.failure == 0) for (batch.entries.items[start..row.entry_end]) |entry| toucher.touch(batch.keyOf(row_index), loading.fieldOf(batch, entry), loading.payloadOf(entry));
        }
        toucher.left_count -= batch.rows.items.len;
        return toucher.left_count > 0;
    }

    fn touch(toucher: *const Toucher, key: []const u8, field: []const u8, payload: []const u8) void {
        std.mem.doNotOptimizeAway(std.hash.Wyhash.hash(0, payload));
        for (toucher.model) |row| if (std.mem.eql(u8, row.key, key)) for (row.members) |member| {
            if (std.mem.eql(u8, member.field, field)) Case.expect(std.mem.eql(u8, member.payload, payload), "{s}.{s} has {d} wrong bytes", .{ key, field, payload.len });
        };
    }
};
