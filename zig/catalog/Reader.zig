//! An index cache with a loop of its own, for a caller that waits for what it asks.

const std = @import("std");
const io = @import("io");
const Failure = @import("Failure.zig");
const IndexCache = @import("IndexCache.zig");
const Source = @import("Source.zig");
const Reader = @This();

gpa: std.mem.Allocator,
loop: io.Loop,
files: io.Files,
cache: IndexCache,
/// Set with `error.Failed`, until the next.
failure: Failure = .out_of_memory,

pub const Error = error{ OutOfMemory, Failed };

/// Enough for the blocks that a `Cursor` asks for ahead.
pub const cache_bytes_walking = 1 << 20;

/// It takes the loop over, and must not move afterwards. It reads no shard.
pub fn init(reader: *Reader, loop: io.Loop, cache_bytes: u64) void {
    reader.* = .{
        .gpa = loop.gpa,
        .loop = loop,
        .files = .init(&reader.loop),
        .cache = .{ .gpa = loop.gpa, .gathering = .{ .files = &reader.files }, .bytes_max = cache_bytes, .checks_shards = .none },
    };
    reader.files.own_count_max = 64;
}

pub fn deinit(reader: *Reader) void {
    reader.loop.drain();
    reader.cache.deinit();
    reader.files.deinit();
    reader.loop.deinit();
    reader.failure.deinit(reader.gpa);
}

/// Waits for a page that the caller has pinned.
pub fn wait(reader: *Reader, page: *const IndexCache.Page) Error!void {
    while (page.state == .loading) reader.loop.wait();
    if (page.state == .failed) return reader.fail(page.failure.clone(reader.gpa));
}

/// Waits for a page and unpins it. It stays valid until the next is asked for.
pub fn load(reader: *Reader, page: *IndexCache.Page) Error!*const IndexCache.Page {
    defer reader.cache.release(page);
    try reader.wait(page);
    return page;
}

/// Compares the size and the end of each shard with its index, as a loader does at their first use.
pub fn checkShards(reader: *Reader, sources: []const Source) Error!void {
    var cache: IndexCache = .{ .gpa = reader.gpa, .gathering = .{ .files = &reader.files }, .bytes_max = 0, .checks_shards = .all };
    defer cache.deinit();
    defer reader.loop.drain();
    const pages = try reader.gpa.alloc(*IndexCache.Page, sources.len);
    defer reader.gpa.free(pages);
    for (pages, sources) |*page, *source| page.* = try cache.acquireRoot(source);
    for (pages) |page| try reader.wait(page);
}

/// Takes over `failure`.
pub fn fail(reader: *Reader, failure: Failure) error{Failed} {
    reader.failure.deinit(reader.gpa);
    reader.failure = failure;
    return error.Failed;
}
