//! Shards in order, whose rows are numbered through. Once filled, any thread may read it.

const std = @import("std");
const io = @import("io");
const utix = @import("utix");
const Source = @import("Source.zig");
const Catalog = @This();

arena: std.heap.ArenaAllocator,
sources: std.ArrayList(Source) = .empty,
/// For each source, the number of the row after its last.
row_ends: std.ArrayList(u64) = .empty,
/// How many reads its remotes can have under way.
remote_depth: usize = 0,

/// Leaves the top bits of a row number for flags.
pub const row_count_max = 1 << 61;

pub fn init(gpa: std.mem.Allocator) Catalog {
    return .{ .arena = .init(gpa) };
}

pub fn deinit(catalog: *Catalog) void {
    catalog.sources.deinit(catalog.arena.child_allocator);
    catalog.row_ends.deinit(catalog.arena.child_allocator);
    catalog.arena.deinit();
}

/// Each text is a list of names that end in NUL. All are copied.
pub const Shards = struct {
    paths: []const u8,
    index_paths: []const u8,
    facts: []const utix.Manifest.Facts,
    fields: ?[]const u8,
    /// Each field is followed by its new name.
    renames: []const u8 = "",
    has_own_keys: bool = false,
    is_sliced: bool = false,
    packs_folder: ?[]const u8 = null,
    storage: io.Storage = .{},
};

pub fn add(catalog: *Catalog, shards: Shards) error{ OutOfMemory, Invalid }!void {
    const gpa = catalog.arena.child_allocator;
    const arena = catalog.arena.allocator();
    var fields: std.ArrayList([]const u8) = .empty;
    var field_names: []const u8 = try arena.dupe(u8, shards.fields orelse "");
    while (field_names.len > 0) try fields.append(arena, try takeName(&field_names));
    var renames: std.ArrayList(Source.Rename) = .empty;
    var pairs: []const u8 = try arena.dupe(u8, shards.renames);
    while (pairs.len > 0) try renames.append(arena, .{ .field = try takeName(&pairs), .name = try takeName(&pairs) });

    if (shards.storage.remote) |remote| catalog.remote_depth = @max(catalog.remote_depth, remote.depth());
    const packs_folder = if (shards.packs_folder) |folder| try arena.dupe(u8, folder) else null;
    var paths: []const u8 = try arena.dupe(u8, shards.paths);
    var index_paths: []const u8 = try arena.dupe(u8, shards.index_paths);
    try catalog.sources.ensureUnusedCapacity(gpa, shards.facts.len);
    try catalog.row_ends.ensureUnusedCapacity(gpa, shards.facts.len);
    for (shards.facts) |facts| {
        if (facts.row_count > row_count_max - catalog.rowCount()) return error.Invalid;
        const path = try takeName(&paths);
        try catalog.append(.{
            .path = path,
            .packs_folder = packs_folder,
            .storage = shards.storage,
            .remote = shards.storage.remoteFor(path),
            .index_path = try takeName(&index_paths),
            .bytes = facts.bytes,
            .rows = .{ .count = facts.row_count, .digest = facts.digest, .payload_digest = facts.payload_digest },
            .fields = if (shards.fields == null) null else fields.items,
            .renames = renames.items,
            .has_own_keys = shards.has_own_keys,
            .is_sliced = shards.is_sliced,
        });
    }
}

/// What the source points to is not copied.
pub fn append(catalog: *Catalog, source: Source) error{OutOfMemory}!void {
    try catalog.sources.ensureUnusedCapacity(catalog.arena.child_allocator, 1);
    try catalog.row_ends.append(catalog.arena.child_allocator, catalog.rowCount() + source.rows.?.count);
    catalog.sources.appendAssumeCapacity(source);
}

pub fn rowCount(catalog: *const Catalog) u64 {
    return catalog.row_ends.last() orelse 0;
}

pub const Place = struct { source_index: usize, row_index: u64 };

pub fn locate(catalog: *const Catalog, row_number: u64) Place {
    return locateIn(catalog.row_ends.items, row_number);
}

pub fn rowNumber(catalog: *const Catalog, place: Place) u64 {
    return place.row_index + if (place.source_index == 0) 0 else catalog.row_ends.items[place.source_index - 1];
}

/// `ends` has, for each of some shards, the number of the row after its last.
pub fn locateIn(ends: []const u64, row_number: u64) Place {
    const source_index = std.sort.partitionPoint(u64, ends, row_number, struct {
        fn isBefore(number: u64, end: u64) bool {
            return end <= number;
        }
    }.isBefore);
    return .{ .source_index = source_index, .row_index = row_number - if (source_index == 0) 0 else ends[source_index - 1] };
}

fn takeName(names: *[]const u8) error{Invalid}![:0]const u8 {
    const end = std.mem.findScalar(u8, names.*, 0) orelse return error.Invalid;
    defer names.* = names.*[end + 1 ..];
    return names.*[0..end :0];
}
