//! Reads batches on one event loop: plans each, reads it, and checks what has arrived.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Failure = @import("Failure.zig");
const Pipeline = @import("Pipeline.zig");
const Planner = @import("Planner.zig");
const Resolver = @import("Resolver.zig");
const Fetcher = @This();

pipeline: *Pipeline,
seat_index: usize,
loop: io.Loop,
files: io.Files,
/// The first fetcher of a loader with a catalog also resolves its rows.
resolver: ?Resolver = null,
planner: Planner = .{},
in_flight_bytes: u64 = 0,

/// Keeps 10 Gbit busy across 10 ms. More would only touch more memory.
const in_flight_bytes_max = 16 << 20;

/// Cancels what it can and waits for the rest, since the kernel may still write to the buffers.
pub fn deinit(fetcher: *Fetcher) void {
    fetcher.loop.drain();
    if (fetcher.resolver) |*resolver| resolver.deinit(fetcher.pipeline);
    fetcher.planner.deinit(fetcher.pipeline.gpa);
    fetcher.files.deinit();
    fetcher.loop.deinit();
}

/// The body of a thread.
pub fn run(fetcher: *Fetcher) void {
    while (fetcher.step(.never)) {}
    // The kernel ties a read to the thread that has submitted it.
    fetcher.loop.drain();
}

/// Does some work, or else waits for some until the deadline. False once the loader has ended.
pub fn step(fetcher: *Fetcher, deadline: io.sync.Deadline) bool {
    const pipeline = fetcher.pipeline;
    return fetcher.work(deadline) catch {
        pipeline.mutex.lock();
        defer pipeline.mutex.unlock();
        pipeline.breakDown();
        return false;
    };
}

fn work(fetcher: *Fetcher, deadline: io.sync.Deadline) Allocator.Error!bool {
    const pipeline = fetcher.pipeline;
    const seat = &pipeline.fetchers[fetcher.seat_index];
    const can_read = fetcher.loop.pending_count < fetcher.loop.depth and fetcher.in_flight_bytes < in_flight_bytes_max;
    var can_resolve = false;
    var batch: ?*Batch = null;
    {
        pipeline.mutex.lock();
        defer pipeline.mutex.unlock();
        seat.sleeper = null;
        if (pipeline.is_stopped or pipeline.is_broken) return false;
        while (seat.retired.pop()) |source| fetcher.files.retire(source.path.?);
        if (fetcher.resolver) |*resolver| if (pipeline.hasRoom()) {
            try resolver.refill(pipeline);
            can_resolve = resolver.canAdvance();
            pipeline.has_unresolved = resolver.hasWork();
        };
        // Resolving comes first, as it keeps the other fetchers in work.
        if (can_read and !can_resolve) batch = pipeline.claim();
        // From here on, whoever brings new work ends the wait below.
        if (can_read and !can_resolve and batch == null) seat.sleeper = &fetcher.loop;
    }
    if (can_resolve) {
        try fetcher.resolve();
    } else if (batch) |claimed| {
        try fetcher.fetch(claimed);
    } else _ = fetcher.loop.poll(deadline);
    return true;
}

fn resolve(fetcher: *Fetcher) Allocator.Error!void {
    const pipeline = fetcher.pipeline;
    const batch = try fetcher.resolver.?.advance(pipeline) orelse return;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.add(batch);
}

fn fetch(fetcher: *Fetcher, batch: *Batch) Allocator.Error!void {
    const pipeline = fetcher.pipeline;
    try fetcher.planner.plan(pipeline.gpa, batch.needs.items);
    const extents = fetcher.planner.extents.items;
    var buffer_bytes: u64 = 0;
    for (extents) |extent| buffer_bytes +|= extent.end - extent.start;
    try batch.reads.ensureTotalCapacity(pipeline.gpa, extents.len);
    {
        pipeline.mutex.lock();
        defer pipeline.mutex.unlock();
        try pipeline.giveBuffer(batch, buffer_bytes);
    }

    var rest = batch.buffer;
    for (extents) |extent| {
        const bytes = extent.end - extent.start;
        batch.reads.appendAssumeCapacity(.{ .batch = batch, .owner = fetcher, .read = .{
            .path = extent.source.path.?,
            .offset = extent.start,
            .buffer = rest[0..bytes],
            .wanted_bytes = bytes,
            .callback = onRead,
        } });
        rest = rest[bytes..];
    }
    // The extra count keeps the batch ours until the end of this function.
    batch.unread_count = extents.len + 1;
    fetcher.in_flight_bytes += buffer_bytes;
    for (batch.reads.items) |*read| fetcher.files.submit(&read.read);
    while (batch.unread_count > 1 and fetcher.loop.poll(.now)) {}
    batch.unread_count -= 1;
    if (batch.unread_count == 0) fetcher.finish(batch, .cached);
}

fn onRead(finished: *io.Files.Read) void {
    const read: *Batch.Read = @fieldParentPtr("read", finished);
    const fetcher: *Fetcher = @ptrCast(@alignCast(read.owner));
    fetcher.in_flight_bytes -= finished.buffer.len;
    read.batch.unread_count -= 1;
    if (read.batch.unread_count == 0) fetcher.finish(read.batch, .waited);
}

fn finish(fetcher: *Fetcher, batch: *Batch, speed: enum { cached, waited }) void {
    const pipeline = fetcher.pipeline;
    const checked = check(pipeline.gpa, batch);
    var read_bytes: u64 = 0;
    for (batch.reads.items) |*read| read_bytes += read.read.done_bytes;

    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.stats.read_count += batch.reads.items.len;
    pipeline.stats.read_bytes += read_bytes;
    pipeline.stats.used_bytes += batch.range_bytes;
    pipeline.cached_streak = if (speed == .cached) pipeline.cached_streak +| 1 else 0;
    if (checked) pipeline.markReady(batch) else |_| pipeline.breakDown();
}

/// Points each entry at its bytes, or fails its row.
fn check(gpa: Allocator, batch: *Batch) Allocator.Error!void {
    for (batch.needs.items) |*need| {
        const range = &need.range;
        const read = &batch.reads.items[need.read_index].read;
        const start = range.offset - read.offset;
        const is_whole = read.errno == .SUCCESS and read.stat.?.bytes == range.source.bytes and
            range.end() - read.offset <= read.done_bytes;
        if (!is_whole or !range.passes(read.buffer[start..][0..range.header_bytes])) {
            try batch.fail(gpa, need.row_index, explain(gpa, need, read));
        } else if (need.entry_index) |entry_index| batch.entries.items[entry_index].data = read.buffer.ptr + start + range.header_bytes;
    }
}

fn explain(gpa: Allocator, need: *const Batch.Need, read: *const io.Files.Read) Failure {
    const range = &need.range;
    const path = range.source.path.?;
    if (read.errno != .SUCCESS) return .unreadable(gpa, .damaged_shard, read);
    if (range.check == .none) {
        return .init(gpa, .damaged_shard, path, "its size has changed since the script opened it; wait for its writer to finish", .{});
    }
    if (read.stat.?.bytes != range.source.bytes) return .resized(gpa, path, .{ .before = range.source.bytes, .now = read.stat.?.bytes });
    if (range.end() - read.offset > read.done_bytes) return .stale(gpa, path, "it ends before byte {d}", .{range.end()});
    if (range.check == .end_marker) return .appended(gpa, path, range.offset);
    return .stale(gpa, path, "the member at byte {d} has other headers", .{range.offset + range.header_bytes});
}
