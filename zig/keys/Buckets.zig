//! Reads buckets of segments, many at a time, and keeps a bounded number of them.
//!
//! A bucket takes two reads: its item of the directory, and its entries.

const std = @import("std");
const io = @import("io");
const Failure = @import("catalog").Failure;
const Reader = @import("catalog").Reader;
const Layout = @import("Layout.zig");
const Segment = @import("Cover.zig").Segment;
const Slots = @import("Slots.zig");
const Buckets = @This();

reader: *Reader,
cache: Slots,
loading_count: usize = 0,
arrived: io.Queue(Load) = .{},

/// Fills a loop's queue.
const loading_count_max = 128;

pub const Request = struct {
    segment: *const Segment,
    bucket_index: u64,
    /// The caller's own.
    tag: usize,
};

const Load = struct {
    buckets: *Buckets,
    request: Request,
    read: io.Files.Read = undefined,
    bucket: Layout.Bucket = undefined,
    entries: []Layout.Entry = &.{},
    outcome: enum { whole, damaged, out_of_memory } = .damaged,
    next: ?*Load = null,
};

pub fn cached(buckets: *const Buckets, request: Request) ?[]const Layout.Entry {
    return buckets.cache.get(request.segment.first_bucket + request.bucket_index);
}

pub fn isBusy(buckets: *const Buckets) bool {
    return buckets.loading_count >= loading_count_max;
}

pub fn start(buckets: *Buckets, request: Request) error{OutOfMemory}!void {
    const load = try buckets.reader.gpa.create(Load);
    load.* = .{ .buckets = buckets, .request = request };
    buckets.loading_count += 1;
    read(load, request.segment.layout.bucketOffset(request.bucket_index), std.mem.asBytes(&load.bucket), onDirectoryRead);
}

/// Waits for any bucket that has been started. It is `cached` until the next call.
pub fn next(buckets: *Buckets) Reader.Error!?Request {
    const reader = buckets.reader;
    const load = buckets.take() orelse return null;
    defer reader.gpa.destroy(load);
    const request = load.request;
    if (load.outcome == .whole) {
        buckets.cache.put(reader.gpa, request.segment.first_bucket + request.bucket_index, load.entries);
        return request;
    }
    reader.gpa.free(load.entries);
    return if (load.outcome == .out_of_memory) error.OutOfMemory else reader.fail(explain(reader.gpa, load));
}

/// Waits for the reads in flight, and forgets them.
pub fn cancel(buckets: *Buckets) void {
    while (buckets.take()) |load| {
        buckets.reader.gpa.free(load.entries);
        buckets.reader.gpa.destroy(load);
    }
}

fn take(buckets: *Buckets) ?*Load {
    if (buckets.loading_count == 0) return null;
    while (buckets.arrived.isEmpty()) buckets.reader.loop.wait();
    buckets.loading_count -= 1;
    return buckets.arrived.pop();
}

fn read(load: *Load, offset: u64, buffer: []u8, callback: *const fn (*io.Files.Read) void) void {
    const segment = load.request.segment;
    load.read = .{ .path = segment.path, .storage = segment.storage, .offset = offset, .buffer = buffer, .wanted_bytes = buffer.len, .callback = callback };
    load.buckets.reader.files.submit(&load.read);
}

fn onDirectoryRead(finished: *io.Files.Read) void {
    const load: *Load = @fieldParentPtr("read", finished);
    const layout = load.request.segment.layout;
    const is_sound = isWhole(finished) and finished.stat.?.bytes == layout.fileBytes() and
        load.bucket.start +| load.bucket.count <= layout.row_count;
    if (!is_sound) return load.buckets.arrived.push(load);
    load.entries = load.buckets.reader.gpa.alloc(Layout.Entry, load.bucket.count) catch {
        load.outcome = .out_of_memory;
        return load.buckets.arrived.push(load);
    };
    read(load, Layout.entryOffset(load.bucket.start), std.mem.sliceAsBytes(load.entries), onEntriesRead);
}

fn onEntriesRead(finished: *io.Files.Read) void {
    const load: *Load = @fieldParentPtr("read", finished);
    const request = load.request;
    if (isWhole(finished) and request.segment.layout.checkOf(request.bucket_index, load.entries) == load.bucket.check) load.outcome = .whole;
    load.buckets.arrived.push(load);
}

fn isWhole(finished: *const io.Files.Read) bool {
    return finished.errno == .SUCCESS and finished.done_bytes == finished.wanted_bytes;
}

fn explain(gpa: std.mem.Allocator, load: *const Load) Failure {
    const path = load.request.segment.path;
    // An update has probably merged it into another.
    if (load.read.errno == .NOENT) return .init(gpa, .stale_index, path, "this part of the key index is gone; run `ultar-index --keys` again", .{});
    if (load.read.errno != .SUCCESS) return .unreadable(gpa, .damaged_index, &load.read);
    return .init(gpa, .damaged_index, path, "bucket {d} of the key index is damaged or cut short; delete this file, " ++
        "and run `ultar-index --keys` again", .{load.request.bucket_index});
}
