//! Finds the rows of a catalog that have given keys. One thread at a time may use it.
//!
//! A segment only proposes rows. Each is then compared with the key in its shard's own index, so
//! a collision of hashes costs a read and nothing else.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Catalog = @import("catalog").Catalog;
const Cursor = @import("catalog").Cursor;
const Reader = @import("catalog").Reader;
const Buckets = @import("Buckets.zig");
const Cover = @import("Cover.zig");
const KeyBlocks = @import("KeyBlocks.zig");
const Layout = @import("Layout.zig");
const List = @import("List.zig");
const Finder = @This();

reader: *Reader,
catalog: *const Catalog,
cover: Cover,
buckets: Buckets,
key_blocks: KeyBlocks,
/// The result of the latest `find`, in order.
matches: std.ArrayList(Match) = .empty,
/// Proposed rows whose keys are not at hand.
unproven: std.ArrayList(Match) = .empty,

/// Together they hold some 16 million keys of 16 bytes, and fill only as those are used.
const bucket_bytes_max = 128 << 20;
const key_bytes_max = 256 << 20;

/// `ultar_match` in ultar.h.
pub const Match = extern struct {
    key_index: u64,
    row_number: u64,

    fn isBefore(_: void, a: Match, b: Match) bool {
        return if (a.key_index != b.key_index) a.key_index < b.key_index else a.row_number < b.row_number;
    }

    fn hasEarlierRow(_: void, a: Match, b: Match) bool {
        return a.row_number < b.row_number;
    }
};

pub const Query = struct {
    keys: []const []const u8,
    /// The only source to look in, if not all.
    source_index: ?usize = null,
};

/// The reader keeps paths from `arena`, which must outlive it.
pub fn init(reader: *Reader, arena: Allocator, catalog: *const Catalog) Allocator.Error!Finder {
    return .{
        .reader = reader,
        .catalog = catalog,
        .cover = try .init(arena, catalog),
        .buckets = .{ .reader = reader, .cache = .{ .bytes_max = bucket_bytes_max } },
        .key_blocks = try .init(reader.gpa, catalog, key_bytes_max),
    };
}

pub fn deinit(finder: *Finder) void {
    const gpa = finder.reader.gpa;
    finder.buckets.cache.deinit(gpa);
    finder.key_blocks.deinit(gpa);
    finder.matches.deinit(gpa);
    finder.unproven.deinit(gpa);
}

/// Uses the key index whose list is `bytes`. `folder` is where it lies, with its slash.
pub fn add(finder: *Finder, folder: []const u8, bytes: []const u8) Reader.Error!void {
    const gpa = finder.reader.gpa;
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    const list = List.decode(arena.allocator(), bytes) catch |err| {
        if (err == error.OutOfMemory) return error.OutOfMemory;
        const path = try std.mem.concat(arena.allocator(), u8, &.{ folder, List.file_name });
        return finder.reader.fail(.init(gpa, .damaged_index, path, "{s}", .{
            if (err == error.Newer) "it is of a newer format; upgrade Ultar" else "the key index is damaged; run `ultar-index --keys` again",
        }));
    };
    if (finder.catalog.sources.last()) |source| try finder.cover.add(source.storage, folder, list);
    try finder.buckets.cache.reset(gpa, finder.cover.bucket_count);
}

/// Fills `matches`. All shards must be covered.
pub fn find(finder: *Finder, query: Query) Reader.Error!void {
    std.debug.assert(finder.cover.uncovered.count() == 0);
    const buckets = &finder.buckets;
    errdefer buckets.cancel();
    finder.matches.items.len = 0;
    finder.unproven.items.len = 0;
    for (query.keys, 0..) |key, key_index| {
        const hash = Layout.hash(key);
        for (finder.cover.segments.items) |*segment| {
            const request: Buckets.Request = .{ .segment = segment, .bucket_index = segment.layout.bucketOf(hash), .tag = key_index };
            if (buckets.cached(request) != null) try finder.search(query, request, hash) else try buckets.start(request);
            if (buckets.isBusy()) _ = try finder.searchNext(query);
        }
    }
    while (try finder.searchNext(query)) {}
    if (finder.unproven.items.len > 0) try finder.prove(query);
    if (finder.matches.items.len > 1) std.mem.sortUnstable(Match, finder.matches.items, {}, Match.isBefore);
}

/// Reads the buckets from `start` to `end` of all segments together, to see that they are whole.
pub fn verify(finder: *Finder, start: u64, end: u64) Reader.Error!void {
    const buckets = &finder.buckets;
    errdefer buckets.cancel();
    for (finder.cover.segments.items) |*segment| {
        const count = segment.layout.bucketCount();
        for (@min(count, start -| segment.first_bucket)..@min(count, @max(start, end) -| segment.first_bucket)) |bucket_index| {
            try buckets.start(.{ .segment = segment, .bucket_index = bucket_index, .tag = 0 });
            if (buckets.isBusy()) _ = try buckets.next();
        }
    }
    while (try buckets.next()) |_| {}
}

fn searchNext(finder: *Finder, query: Query) Reader.Error!bool {
    const request = try finder.buckets.next() orelse return false;
    try finder.search(query, request, Layout.hash(query.keys[request.tag]));
    return true;
}

fn search(finder: *Finder, query: Query, request: Buckets.Request, hash: u64) Allocator.Error!void {
    const segment = request.segment;
    const layout = segment.layout;
    const wanted = layout.entryOf(hash, 0);
    for (layout.cellIn(finder.buckets.cached(request).?, wanted)) |entry| {
        const row = layout.rowOf(entry);
        if (entry - row != wanted or row >= layout.row_count) continue;
        const in_segment = Catalog.locateIn(segment.row_ends, row);
        var next = segment.sources[in_segment.source_index];
        while (next) |source_index| : (next = finder.cover.copies[source_index]) {
            if (source_index != query.source_index orelse source_index) continue;
            const place: Catalog.Place = .{ .source_index = source_index, .row_index = in_segment.row_index };
            const match: Match = .{ .key_index = request.tag, .row_number = finder.catalog.rowNumber(place) };
            const has_key = finder.key_blocks.hasKey(place, query.keys[request.tag]);
            if (has_key != false) try (if (has_key == null) &finder.unproven else &finder.matches).append(finder.reader.gpa, match);
        }
    }
}

fn prove(finder: *Finder, query: Query) Reader.Error!void {
    const gpa = finder.reader.gpa;
    std.mem.sortUnstable(Match, finder.unproven.items, {}, Match.hasEarlierRow);
    const row_numbers = try gpa.alloc(u64, finder.unproven.items.len);
    defer gpa.free(row_numbers);
    for (row_numbers, finder.unproven.items) |*number, match| number.* = match.row_number;

    var cursor: Cursor = .{ .reader = finder.reader, .catalog = finder.catalog, .rows = .{ .list = row_numbers } };
    defer cursor.deinit();
    var rest = finder.unproven.items;
    while (try cursor.next()) |stretch| {
        try finder.key_blocks.put(gpa, finder.catalog.locate(stretch.block_row_number), stretch.block());
        for (stretch.start..stretch.end, rest[0 .. stretch.end - stretch.start]) |row_index, match| {
            if (std.mem.eql(u8, cursor.key(row_index), query.keys[match.key_index])) try finder.matches.append(gpa, match);
        }
        rest = rest[stretch.end - stretch.start ..];
    }
}
