//! Builds one segment: hashes the keys into partitions, then sorts and writes each in turn.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Catalog = @import("catalog").Catalog;
const Cursor = @import("catalog").Cursor;
const Failure = @import("catalog").Failure;
const Reader = @import("catalog").Reader;
const Layout = @import("Layout.zig");
const Partitions = @import("Partitions.zig");

const Entry = Layout.Entry;

/// Any thread may read it, and set `cancelled`.
pub const Progress = struct {
    /// Each key takes two steps: it is hashed, and it is written.
    step_count: std.atomic.Value(u64) = .init(0),
    step_count_max: std.atomic.Value(u64) = .init(0),
    cancelled: std.atomic.Value(bool) = .init(false),

    fn advance(progress: *Progress, step_count: u64) error{Stopped}!void {
        _ = progress.step_count.fetchAdd(step_count, .monotonic);
        if (progress.cancelled.load(.monotonic)) return error.Stopped;
    }
};

pub const Error = Reader.Error || error{Stopped};

pub const Options = struct {
    layout: Layout,
    storage: io.Storage,
    path: [:0]const u8,
    /// Where the temporary files go.
    folder: []const u8,
    /// For the partitions. Beside it, a build holds two copies of one.
    memory_bytes: u64,
    progress: *Progress,
};

/// The segment's rows are the catalog's.
pub fn build(reader: *Reader, catalog: *const Catalog, options: Options) Error!void {
    std.debug.assert(catalog.rowCount() == options.layout.row_count);
    _ = options.progress.step_count_max.fetchAdd(2 * catalog.rowCount(), .monotonic);
    var partitions: Partitions = try .init(reader.gpa, options.layout, options.memory_bytes, options.folder);
    defer partitions.deinit();
    (if (hashKeys(reader, catalog, &partitions, options)) write(&partitions, options) else |err| err) catch |err| return switch (err) {
        error.Storage => reader.fail(unwritable(reader.gpa, options.storage, options.path, partitions.errno)),
        else => |other| other,
    };
}

pub fn unwritable(gpa: Allocator, storage: io.Storage, path: []const u8, errno: io.Errno) Failure {
    if (storage.problem(path, errno)) |problem| return .ofRemote(gpa, .unavailable, path, errno, problem);
    return .init(gpa, .unavailable, path, "the key index cannot be written: {s}; make room or grant access, " ++
        "or choose another folder with --out-dir", .{io.describe(errno)});
}

fn hashKeys(reader: *Reader, catalog: *const Catalog, partitions: *Partitions, options: Options) (Error || Partitions.Error)!void {
    const layout = options.layout;
    var cursor: Cursor = .{ .reader = reader, .catalog = catalog, .rows = .{ .range = .{ .start = 0, .end = catalog.rowCount() } } };
    defer cursor.deinit();
    var hashes: [256]u64 = undefined;
    while (try cursor.next()) |stretch| {
        // In two loops, the misses of the second overlap.
        for (hashes[0..stretch.end], 0..) |*hash, row_index| hash.* = Layout.hash(cursor.key(row_index));
        for (hashes[0..stretch.end], stretch.block_row_number..) |hash, row| try partitions.add(layout.partitionOf(hash), layout.entryOf(hash, row));
        try options.progress.advance(stretch.end);
    }
}

fn write(partitions: *Partitions, options: Options) (Error || Partitions.Error)!void {
    const gpa = partitions.gpa;
    const layout = options.layout;
    var output: io.Output = .{};
    defer output.discard();
    try partitions.check(output.create(options.folder));
    const header: Layout.Header = .{ .id = layout.id, .row_count = layout.row_count };
    try partitions.check(output.write(std.mem.asBytes(&header), 0));

    var gathered: std.ArrayList(Entry) = .empty;
    defer gathered.deinit(gpa);
    var sorted: std.ArrayList(Entry) = .empty;
    defer sorted.deinit(gpa);
    const buckets = try gpa.alloc(Layout.Bucket, layout.bucketCount() / layout.partitionCount());
    defer gpa.free(buckets);
    const cell_ends = try gpa.alloc(u32, buckets.len * Layout.bucket_cell_count);
    defer gpa.free(cell_ends);

    var written_count: u64 = 0;
    var flushed_offset: u64 = 0;
    for (0..layout.partitionCount()) |partition| {
        const entries = try partitions.gather(partition, &gathered);
        if (entries.len > std.math.maxInt(u32)) return error.OutOfMemory;
        try sorted.resize(gpa, entries.len);
        sort(layout, entries, sorted.items, cell_ends);
        var start: u32 = 0;
        for (buckets, 1.., partition * buckets.len..) |*bucket, count, bucket_index| {
            const end = cell_ends[count * Layout.bucket_cell_count - 1];
            bucket.* = .{ .start = written_count + start, .count = end - start, .check = layout.checkOf(bucket_index, sorted.items[start..end]) };
            start = end;
        }
        try partitions.check(output.write(std.mem.sliceAsBytes(sorted.items), Layout.entryOffset(written_count)));
        try partitions.check(output.write(std.mem.sliceAsBytes(buckets), layout.bucketOffset(partition * buckets.len)));
        written_count += entries.len;
        const whole_offset = std.mem.alignBackward(u64, Layout.entryOffset(written_count), 4 << 20);
        if (whole_offset > flushed_offset) output.startFlush(flushed_offset, whole_offset - flushed_offset);
        flushed_offset = whole_offset;
        try options.progress.advance(entries.len);
    }
    try partitions.check(options.storage.commit(&output, options.path));
}

/// A counting sort by cell, which keeps the rows of a cell in order.
fn sort(layout: Layout, entries: []const Entry, sorted: []Entry, cell_ends: []u32) void {
    @memset(cell_ends, 0);
    for (entries) |entry| cell_ends[layout.cellOf(entry)] += 1;
    var total: u32 = 0;
    for (cell_ends) |*place| {
        const count = place.*;
        place.* = total;
        total += count;
    }
    for (entries) |entry| {
        const place = &cell_ends[layout.cellOf(entry)];
        sorted[place.*] = entry;
        place.* += 1;
    }
}
