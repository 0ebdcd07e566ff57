//! Brings the key index of one folder up to date with its shards, building as little as it can.
//!
//! The new segment is written first and the list that names it second, each atomically. So a
//! reader finds the old index or the new one, whenever this is killed.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const utix = @import("utix");
const Catalog = @import("catalog").Catalog;
const Reader = @import("catalog").Reader;
const Layout = @import("Layout.zig");
const List = @import("List.zig");
const segment = @import("segment.zig");
const Update = @This();

reader: *Reader,
/// The reader keeps paths from it, so it must outlive that.
arena: Allocator,
storage: io.Storage = .{},
/// Of the indexes. It is empty or ends in a slash.
folder: []const u8,
shards: []const List.Shard,
/// Whether those are all of the folder's shards. Otherwise the others stay covered.
is_whole: bool,
/// Builds one segment, whatever is there.
force: bool = false,
memory_bytes: u64 = 128 << 20,
thread_count: usize = 1,
progress: *segment.Progress,

/// A segment is built again together with the new rows unless it has more than this many times
/// as many. Sizes thus grow geometrically, and the number of segments is logarithmic.
const growth = 2;

const Live = struct { name: []const u8, is_given: bool, is_covered: bool = false };
const Lives = std.array_hash_map.Auto(List.Content, Live);

const Kept = struct {
    shards: []const List.Shard,
    live_rows: u64,

    fn isLarger(_: void, a: Kept, b: Kept) bool {
        return a.live_rows > b.live_rows;
    }
};

pub fn run(update: *const Update) segment.Error!void {
    const arena = update.arena;
    // Of two updates in a store, one may undo the other. A reader then asks for a third.
    const lock_path = try update.pathOf("." ++ List.file_name ++ ".lock");
    const lock: io.Lock = if (update.storage.remoteFor(lock_path) == null) .acquire(lock_path, &update.progress.cancelled) else .{};
    defer lock.release();
    if (update.progress.cancelled.load(.monotonic)) return error.Stopped;
    update.storage.sweep(update.folder);
    const path = try update.pathOf(List.file_name);
    const old_bytes = try update.storage.readFile(arena, path) orelse "";
    const old = List.decode(arena, old_bytes) catch |err| switch (err) {
        error.OutOfMemory => return error.OutOfMemory,
        error.Newer => if (update.force) List{} else {
            return update.reader.fail(.init(update.reader.gpa, .damaged_index, path, "it is of a newer format; upgrade Ultar, or delete it", .{}));
        },
        error.Damaged => List{},
    };

    var lives = try update.livesOf(old);
    var segments = try update.keep(if (update.force) .{} else old, &lives);
    const fresh = try update.uncovered(lives);
    if (fresh.len > 0) {
        try update.build(fresh);
        try segments.append(arena, fresh);
    }
    const list: List = .{ .segments = segments.items };
    const bytes = try list.encode(arena);
    if (!std.mem.eql(u8, bytes, old_bytes)) {
        const errno = update.storage.publish(path, bytes);
        if (errno != .SUCCESS) return update.reader.fail(segment.unwritable(update.reader.gpa, update.storage, path, errno));
    }
    try update.removeUnused(list);
}

/// The shards that are to be covered. Copies of one count once.
fn livesOf(update: *const Update, old: List) Allocator.Error!Lives {
    var lives: Lives = .empty;
    var names: std.StringHashMapUnmanaged(void) = .empty;
    for (update.shards) |shard| {
        try names.put(update.arena, shard.name, {});
        if (shard.content.row_count > 0) _ = try lives.getOrPutValue(update.arena, shard.content, .{ .name = shard.name, .is_given = true });
    }
    if (!update.is_whole) for (old.segments) |shards| for (shards) |shard| {
        if (!names.contains(shard.name)) _ = try lives.getOrPutValue(update.arena, shard.content, .{ .name = shard.name, .is_given = false });
    };
    return lives;
}

/// Returns the old segments that are worth keeping, and marks their shards as covered.
fn keep(update: *const Update, old: List, lives: *Lives) Allocator.Error!std.ArrayList([]const List.Shard) {
    var fresh_rows: u64 = 0;
    for (lives.keys()) |content| fresh_rows +|= content.row_count;
    var kept: std.ArrayList(Kept) = .empty;
    for (old.segments) |shards| {
        const layout = List.layoutOf(shards);
        var live_rows: u64 = 0;
        for (shards) |shard| live_rows += if (lives.contains(shard.content)) shard.content.row_count else 0;
        var stat: io.Stat = undefined;
        const errno = update.storage.statFile(try List.segmentPath(update.arena, update.folder, layout), &stat);
        if (errno != .SUCCESS or stat.bytes != layout.fileBytes() or 2 * live_rows < layout.row_count) continue;
        try kept.append(update.arena, .{ .shards = shards, .live_rows = live_rows });
        fresh_rows -|= live_rows;
    }
    std.mem.sort(Kept, kept.items, {}, Kept.isLarger);
    while (kept.last()) |smallest| {
        if (smallest.live_rows > growth *| fresh_rows or fresh_rows +| smallest.live_rows > Layout.row_count_max) break;
        fresh_rows += kept.pop().?.live_rows;
    }

    var segments: std.ArrayList([]const List.Shard) = .empty;
    for (kept.items) |each| {
        const shards = try update.arena.dupe(List.Shard, each.shards);
        for (shards) |*shard| if (lives.getPtr(shard.content)) |live| {
            live.is_covered = true;
            shard.name = live.name;
        };
        try segments.append(update.arena, shards);
    }
    return segments;
}

/// In the order of their names, so that the result does not depend on that of the input.
fn uncovered(update: *const Update, lives: Lives) Allocator.Error![]const List.Shard {
    var shards: std.ArrayList(List.Shard) = .empty;
    for (lives.keys(), lives.values()) |content, live| {
        const shard: List.Shard = .{ .name = live.name, .content = content };
        if (!live.is_covered and (live.is_given or try update.hasIndex(shard))) try shards.append(update.arena, shard);
    }
    std.mem.sort(List.Shard, shards.items, {}, struct {
        fn isBefore(_: void, a: List.Shard, b: List.Shard) bool {
            return std.mem.lessThan(u8, a.name, b.name);
        }
    }.isBefore);
    return shards.items;
}

/// A shard that only the old list names may have been removed or indexed again since.
fn hasIndex(update: *const Update, shard: List.Shard) Allocator.Error!bool {
    const source = &(try update.catalogOf(&.{shard})).sources.items[0];
    _ = update.reader.load(try update.reader.cache.acquireRoot(source)) catch |err| return if (err == error.Failed) false else error.OutOfMemory;
    return true;
}

fn build(update: *const Update, shards: []const List.Shard) segment.Error!void {
    var row_count: u64 = 0;
    for (shards) |shard| row_count +|= shard.content.row_count;
    if (row_count > Layout.row_count_max) return update.reader.fail(.init(
        update.reader.gpa,
        .unavailable,
        try update.pathOf(List.file_name),
        "{d} rows are more than the limit of {d} for one build; give its folders one at a time",
        .{ row_count, Layout.row_count_max },
    ));
    const layout = List.layoutOf(shards);
    try segment.build(update.reader, &try update.catalogOf(shards), .{
        .layout = layout,
        .path = try List.segmentPath(update.arena, update.folder, layout),
        .storage = update.storage,
        .folder = try update.storage.scratchFolder(update.arena, update.folder),
        .memory_bytes = update.memory_bytes,
        .thread_count = update.thread_count,
        .progress = update.progress,
    });
}

fn catalogOf(update: *const Update, shards: []const List.Shard) Allocator.Error!Catalog {
    var catalog: Catalog = .init(update.arena);
    for (shards) |shard| try catalog.append(.{
        .index_path = try std.mem.concatWithSentinel(update.arena, u8, &.{ update.folder, shard.name, utix.suffix }, 0),
        .storage = update.storage,
        .rows = .{ .count = shard.content.row_count, .digest = shard.content.digest },
    });
    return catalog;
}

/// Removes the segments that the list does not name.
fn removeUnused(update: *const Update, list: List) Allocator.Error!void {
    const arena = update.arena;
    var used: std.StringHashMapUnmanaged(void) = .empty;
    for (list.segments) |shards| try used.put(arena, try List.segmentPath(arena, "", List.layoutOf(shards)), {});
    var names: std.ArrayList([]const u8) = .empty;
    _ = try update.storage.list(arena, if (update.folder.len == 0) "." else update.folder, &names);
    for (names.items) |name| if (List.isSegmentName(name) and !used.contains(name)) update.storage.remove(try update.pathOf(name));
}

fn pathOf(update: *const Update, name: []const u8) Allocator.Error![:0]u8 {
    return std.mem.concatWithSentinel(update.arena, u8, &.{ update.folder, name }, 0);
}
