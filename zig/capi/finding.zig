//! `ultar_finder_*`.

const std = @import("std");
const catalog = @import("catalog");
const io = @import("io");
const keys = @import("keys");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

const Finder = struct {
    mutex: io.sync.Mutex = .{},
    arena: std.heap.ArenaAllocator,
    reader: catalog.Reader = undefined,
    inner: keys.Finder = undefined,

    /// What a call gives is a copy, since another thread may be next.
    fn fail(handle: *Finder, err: catalog.Reader.Error, problem: *Text) Status {
        const status: Status = .ofReader(&handle.reader, err, problem);
        problem.* = .of(gpa.dupe(u8, problem.slice()) catch "");
        return status;
    }
};

const Cover = extern struct { segment_count: usize, bucket_count: u64, bytes: u64, uncovered_count: usize, first_uncovered: usize };

/// The keys that matter have a cache of their own.
const index_cache_bytes = 8 << 20;

export fn ultar_finder_new(shards: *const catalog.Catalog, backend: Text, out: **Finder, problem: *Text) Status {
    out.* = create(shards, backend, problem) catch |err| return .of(err);
    return .ok;
}

fn create(shards: *const catalog.Catalog, backend: Text, problem: *Text) !*Finder {
    const handle = try gpa.create(Finder);
    errdefer gpa.destroy(handle);
    handle.* = .{ .arena = .init(gpa) };
    errdefer handle.arena.deinit();
    handle.reader.init(try types.newLoop(backend, problem), index_cache_bytes);
    errdefer handle.reader.deinit();
    handle.inner = try .init(&handle.reader, handle.arena.allocator(), shards);
    return handle;
}

export fn ultar_finder_add(handle: *Finder, folder: Text, list: Text, problem: *Text) Status {
    handle.inner.add(folder.slice(), list.slice()) catch |err| return handle.fail(err, problem);
    return .ok;
}

export fn ultar_finder_cover(handle: *const Finder) Cover {
    const cover = &handle.inner.cover;
    var bytes: u64 = 0;
    for (cover.segments.items) |segment| bytes += segment.layout.fileBytes();
    return .{
        .segment_count = cover.segments.items.len,
        .bucket_count = cover.bucket_count,
        .bytes = bytes,
        .uncovered_count = cover.uncovered.count(),
        .first_uncovered = cover.firstUncovered() orelse 0,
    };
}

export fn ultar_finder_row(handle: *Finder, key: [*]const u8, key_bytes: usize) i64 {
    io.interrupt.lock(&handle.mutex) catch return -1;
    defer handle.mutex.unlock();
    handle.inner.find(.{ .keys = &.{key[0..key_bytes]} }) catch return -1;
    const matches = handle.inner.matches.items;
    return if (matches.len == 1) @intCast(matches[0].row_number) else -1;
}

export fn ultar_finder_find(handle: *Finder, list: Text, shard_index: i64, result: *Text) Status {
    result.* = .of("");
    const wanted = types.items(gpa, list.slice()) catch return .out_of_memory;
    defer gpa.free(wanted);
    io.interrupt.lock(&handle.mutex) catch return .stopped;
    defer handle.mutex.unlock();
    handle.inner.find(.{ .keys = wanted, .source_index = std.math.cast(usize, shard_index) }) catch |err| return handle.fail(err, result);
    result.* = .of(gpa.dupe(u8, std.mem.sliceAsBytes(handle.inner.matches.items)) catch return .out_of_memory);
    return .ok;
}

export fn ultar_finder_verify(handle: *Finder, start: u64, end: u64, problem: *Text) Status {
    io.interrupt.lock(&handle.mutex) catch return .stopped;
    defer handle.mutex.unlock();
    handle.inner.verify(start, end) catch |err| return handle.fail(err, problem);
    return .ok;
}

export fn ultar_finder_free(handle: *Finder) void {
    handle.inner.deinit();
    handle.reader.deinit();
    handle.arena.deinit();
    gpa.destroy(handle);
}
