//! Builds one segment on all cores: each hashes a share of the keys into partitions, and then they
//! take turns to sort and write one. The bytes do not depend on the number of cores.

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
    /// For the partitions. Beside it, each thread holds two copies of one.
    memory_bytes: u64,
    thread_count: usize,
    progress: *Progress,
};

/// More would only queue for the disk, and each takes a few MB.
const thread_count_max = 16;

/// A thread is worth starting for this many keys.
const thread_rows_min = 1 << 16;

/// What the threads share.
const Build = struct {
    catalog: *const Catalog,
    options: Options,
    shares: []Share,
    output: io.Output = .{},
    /// For each partition, how many entries come before it.
    starts: []u64,
    next_partition: std.atomic.Value(u64) = .init(0),
    has_failed: std.atomic.Value(bool) = .init(false),

    fn advance(shared: *Build, step_count: u64) error{Stopped}!void {
        try shared.options.progress.advance(step_count);
        if (shared.has_failed.load(.monotonic)) return error.Stopped;
    }
};

/// One thread's rows, and what has become of them.
const Share = struct {
    build: *Build,
    reader: *Reader,
    rows: Cursor.Rows,
    partitions: Partitions,
    result: Error!void = {},

    fn check(share: *Share, errno: io.Errno) error{Failed}!void {
        const options = &share.build.options;
        if (errno != .SUCCESS) return share.reader.fail(unwritable(share.reader.gpa, options.storage, options.path, errno));
    }
};

/// The segment's rows are the catalog's.
pub fn build(reader: *Reader, catalog: *const Catalog, options: Options) Error!void {
    const gpa = reader.gpa;
    const layout = options.layout;
    std.debug.assert(catalog.rowCount() == layout.row_count);
    _ = options.progress.step_count_max.fetchAdd(2 * layout.row_count, .monotonic);

    var readers: [thread_count_max]Reader = undefined;
    var count: usize = 1;
    defer for (readers[1..count]) |*other| other.deinit();
    while (count < @min(options.thread_count, thread_count_max, layout.row_count / thread_rows_min)) : (count += 1) {
        var reason: []const u8 = "";
        readers[count].init(io.Loop.init(gpa, .{ .backend = reader.loop.backend() }, &reason) catch break, Reader.cache_bytes_walking);
    }
    var shares: [thread_count_max]Share = undefined;
    var shared: Build = .{ .catalog = catalog, .options = options, .shares = shares[0..0], .starts = try gpa.alloc(u64, layout.partitionCount()) };
    defer gpa.free(shared.starts);
    defer for (shared.shares) |*share| share.partitions.deinit();
    for (shares[0..count], 0..) |*share, i| {
        share.* = .{
            .build = &shared,
            .reader = if (i == 0) reader else &readers[i],
            .rows = .{ .range = .{ .start = layout.row_count * i / count, .end = layout.row_count * (i + 1) / count } },
            .partitions = try .init(gpa, layout.partitionCount(), layout.row_count / count, options.memory_bytes / count, options.folder),
        };
        shared.shares.len += 1;
    }

    try onAllThreads(&shared, hashKeys);
    var total: u64 = 0;
    for (shared.starts, 0..) |*start, partition| {
        start.* = total;
        for (shared.shares) |*share| total += share.partitions.entryCount(partition);
    }
    defer shared.output.discard();
    try shares[0].check(shared.output.create(options.folder));
    const header: Layout.Header = .{ .id = layout.id, .row_count = layout.row_count };
    try shares[0].check(shared.output.write(std.mem.asBytes(&header), 0));
    try onAllThreads(&shared, writePartitions);
    try shares[0].check(options.storage.commit(&shared.output, options.path));
}

/// A failure ends up in the first share's reader.
fn onAllThreads(shared: *Build, comptime work: fn (*Share) Error!void) Error!void {
    const run = struct {
        fn run(share: *Share) void {
            share.result = work(share);
            // The kernel ties a read to the thread that has submitted it.
            share.reader.loop.drain();
            share.result catch share.build.has_failed.store(true, .monotonic);
        }
    }.run;
    var threads: [thread_count_max]?std.Thread = @splat(null);
    for (shared.shares[1..], 1..) |*share, i| threads[i] = io.sync.spawn(run, .{share}) catch null;
    for (shared.shares, 0..) |*share, i| if (threads[i]) |thread| thread.join() else run(share);
    for (shared.shares) |*share| share.result catch |err| switch (err) {
        error.Stopped => {},
        error.OutOfMemory => return err,
        error.Failed => return shared.shares[0].reader.fail(share.reader.failure.clone(share.reader.gpa)),
    };
    if (shared.has_failed.load(.monotonic)) return error.Stopped;
}

pub fn unwritable(gpa: Allocator, storage: io.Storage, path: []const u8, errno: io.Errno) Failure {
    if (storage.problem(path, errno)) |problem| return .ofRemote(gpa, .unavailable, path, errno, problem);
    return .init(gpa, .unavailable, path, "the key index cannot be written: {s}; make room or grant access, " ++
        "or choose another folder with --out-dir", .{io.describe(errno)});
}

fn hashKeys(share: *Share) Error!void {
    const layout = share.build.options.layout;
    var cursor: Cursor = .{ .reader = share.reader, .catalog = share.build.catalog, .rows = share.rows };
    defer cursor.deinit();
    var buffer: [256]u64 = undefined;
    while (try cursor.next()) |stretch| {
        // In two loops, the misses of the second overlap.
        const hashes = buffer[stretch.start..stretch.end];
        for (hashes, stretch.start..) |*hash, row_index| hash.* = Layout.hash(cursor.key(row_index));
        for (hashes, stretch.block_row_number + stretch.start..) |hash, row| {
            try share.check(try share.partitions.add(layout.partitionOf(hash), layout.entryOf(hash, row)));
        }
        try share.build.advance(hashes.len);
    }
}

fn writePartitions(own: *Share) Error!void {
    const shared = own.build;
    const gpa = own.reader.gpa;
    const layout = shared.options.layout;
    var spilled: std.ArrayList(Entry) = .empty;
    defer spilled.deinit(gpa);
    var sorted: std.ArrayList(Entry) = .empty;
    defer sorted.deinit(gpa);
    const buckets = try gpa.alloc(Layout.Bucket, layout.bucketCount() / layout.partitionCount());
    defer gpa.free(buckets);
    const cell_ends = try gpa.alloc(u32, buckets.len * Layout.bucket_cell_count);
    defer gpa.free(cell_ends);

    while (true) {
        const partition = shared.next_partition.fetchAdd(1, .monotonic);
        if (partition >= layout.partitionCount()) return;
        const first = shared.starts[partition];
        const count = (if (partition + 1 == shared.starts.len) layout.row_count else shared.starts[partition + 1]) - first;
        if (count > std.math.maxInt(u32)) return error.OutOfMemory;
        try sorted.resize(gpa, count);
        spilled.items.len = 0;
        try spilled.ensureTotalCapacity(gpa, count);
        var lists: [thread_count_max][2][]const Entry = undefined;
        for (shared.shares) |*share| share.partitions.prefetch(partition);
        for (shared.shares, 0..) |*share, i| try own.check(share.partitions.gather(partition, &spilled, &lists[i]));
        sort(layout, @ptrCast(lists[0..shared.shares.len]), sorted.items, cell_ends);

        var start: u32 = 0;
        for (buckets, 1.., partition * buckets.len..) |*bucket, bucket_count, bucket_index| {
            const end = cell_ends[bucket_count * Layout.bucket_cell_count - 1];
            bucket.* = .{ .start = first + start, .count = end - start, .check = layout.checkOf(bucket_index, sorted.items[start..end]) };
            start = end;
        }
        try own.check(shared.output.write(std.mem.sliceAsBytes(sorted.items), Layout.entryOffset(first)));
        try own.check(shared.output.write(std.mem.sliceAsBytes(buckets), layout.bucketOffset(partition * buckets.len)));
        // The disk works meanwhile. It stays a step behind, where the other threads have finished too.
        const step_bytes = 4 << 20;
        const from, const to = .{ Layout.entryOffset(first) / step_bytes, Layout.entryOffset(first + count) / step_bytes };
        if (to > from and from > 0) shared.output.startFlush((from - 1) * step_bytes, (to - from) * step_bytes);
        try shared.advance(count);
    }
}

/// A counting sort by cell, which keeps the rows of a cell in order.
fn sort(layout: Layout, lists: []const []const Entry, sorted: []Entry, cell_ends: []u32) void {
    @memset(cell_ends, 0);
    for (lists) |entries| for (entries) |entry| {
        cell_ends[layout.cellOf(entry)] += 1;
    };
    var total: u32 = 0;
    for (cell_ends) |*place| {
        const count = place.*;
        place.* = total;
        total += count;
    }
    for (lists) |entries| for (entries) |entry| {
        const place = &cell_ends[layout.cellOf(entry)];
        sorted[place.*] = entry;
        place.* += 1;
    };
}
