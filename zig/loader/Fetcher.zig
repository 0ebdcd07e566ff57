//! Reads batches on one event loop: plans each, reads it, and checks what has arrived.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Packs = @import("Packs.zig");
const Pipeline = @import("Pipeline.zig");
const Planner = @import("Planner.zig");
const Resolver = @import("Resolver.zig");
const Slices = @import("Slices.zig");
const Unpacking = @import("Unpacking.zig");
const checks = @import("checks.zig");
const destinations = @import("destinations.zig");
const Fetcher = @This();

pipeline: *Pipeline,
seat_index: usize,
loop: io.Loop,
files: io.Files,
/// The first fetcher of a loader with a catalog also resolves its rows.
resolver: ?Resolver = null,
planner: Planner = .{},
/// What is inflated passes through this.
scratch: std.ArrayList(u8) = .empty,
/// Of local reads. Remote ones take so long that they are bounded by their number alone.
in_flight_bytes: u64 = 0,
remote_count: usize = 0,

/// Keeps 10 Gbit busy across 10 ms. More would only touch more memory.
const in_flight_bytes_max = 16 << 20;

/// Cancels what it can and waits for the rest, since the kernel may still write to the buffers.
pub fn deinit(fetcher: *Fetcher) void {
    fetcher.loop.drain();
    if (fetcher.resolver) |*resolver| resolver.deinit(fetcher.pipeline);
    fetcher.planner.deinit(fetcher.pipeline.gpa);
    fetcher.scratch.deinit(fetcher.pipeline.gpa);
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
    return fetcher.work(deadline) catch {
        fetcher.breakDown();
        return false;
    };
}

/// Starts to read one batch that the caller has claimed.
pub fn help(fetcher: *Fetcher, batch: *Batch) void {
    fetcher.fetch(batch) catch fetcher.breakDown();
}

/// With the pipeline's mutex held: closes the files that a script is done with.
pub fn closeRetired(fetcher: *Fetcher) void {
    while (fetcher.pipeline.fetchers[fetcher.seat_index].retired.pop()) |source| fetcher.files.retire(source.path.?);
}

fn breakDown(fetcher: *Fetcher) void {
    fetcher.pipeline.mutex.lock();
    defer fetcher.pipeline.mutex.unlock();
    fetcher.pipeline.breakDown();
}

fn work(fetcher: *Fetcher, deadline: io.sync.Deadline) Allocator.Error!bool {
    const pipeline = fetcher.pipeline;
    const seat = &pipeline.fetchers[fetcher.seat_index];
    const can_read = fetcher.loop.pending_count < fetcher.loop.depth and fetcher.remote_count < fetcher.loop.depth and
        fetcher.in_flight_bytes < in_flight_bytes_max;
    var can_resolve = false;
    var batch: ?*Batch = null;
    {
        pipeline.mutex.lock();
        defer pipeline.mutex.unlock();
        seat.sleeper = null;
        if (pipeline.is_stopped or pipeline.is_broken) return false;
        fetcher.closeRetired();
        if (fetcher.resolver) |*resolver| if (pipeline.hasRoom(.resolver)) {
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
        if (fetcher.loop.pending_count > 0) _ = fetcher.loop.poll(.now);
    } else if (batch) |claimed| {
        try fetcher.fetch(claimed);
    } else _ = fetcher.loop.poll(deadline);
    return true;
}

fn resolve(fetcher: *Fetcher) Allocator.Error!void {
    const pipeline = fetcher.pipeline;
    const resolver = &fetcher.resolver.?;
    const batch = try resolver.advance(pipeline) orelse return;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.stats.index_request_count += resolver.cache.request_count;
    resolver.cache.request_count = 0;
    pipeline.stats.wanted_ahead_count = resolver.wantedAheadCount();
    pipeline.add(batch);
}

fn fetch(fetcher: *Fetcher, batch: *Batch) Allocator.Error!void {
    const pipeline = fetcher.pipeline;
    try Unpacking.addNeeds(pipeline.gpa, batch);
    try fetcher.planner.plan(pipeline.gpa, batch.needs.items, if (batch.remote == null) 0 else pipeline.budget_bytes / 2);
    const extents = fetcher.planner.extents.items;
    const has_pages = pipeline.readsDirectly();
    var buffer_bytes: u64 = 0;
    for (extents) |extent| buffer_bytes +|= extent.roomBytes(has_pages);
    try batch.reads.ensureTotalCapacity(pipeline.gpa, extents.len);
    try destinations.reserve(pipeline.gpa, batch);
    if (batch.remote != null) try batch.parts.ensureTotalCapacity(pipeline.gpa, batch.needs.items.len);
    {
        pipeline.mutex.lock();
        defer pipeline.mutex.unlock();
        try pipeline.giveBuffer(batch, buffer_bytes);
    }

    var rest = batch.buffer;
    for (extents) |extent| {
        const bytes = extent.end - extent.start;
        const buffer = rest[if (has_pages) extent.start % io.memory.page_bytes else 0..][0..bytes];
        batch.reads.appendAssumeCapacity(.{ .batch = batch, .owner = fetcher, .first_need = extent.first_need, .read = .{
            .path = extent.source.path.?,
            .storage = extent.source.storage,
            .offset = extent.start,
            .buffer = buffer,
            .room = if (has_pages) .whole_pages else .mapped,
            .wanted_bytes = bytes,
            .vectors = destinations.vectorsOf(batch, extent.first_need, extent.start, buffer),
            .parts = if (extent.source.remote != null) listParts(batch, extent) else &.{},
            .callback = onRead,
        } });
        rest = rest[extent.roomBytes(has_pages)..];
        if (extent.source.remote == null) fetcher.in_flight_bytes += bytes else fetcher.remote_count += 1;
    }
    // The extra count keeps the batch ours until the end of this function.
    batch.unread_count = extents.len + 1;
    for (batch.reads.items) |*read| fetcher.files.submit(&read.read);
    // Cached data needs one round for each queueful of reads.
    for (0..1 + extents.len / fetcher.loop.depth) |_| _ = fetcher.loop.poll(.now);
    batch.unread_count -= 1;
    if (batch.unread_count == 0) fetcher.finish(batch, .cached);
}

fn listParts(batch: *Batch, extent: Planner.Extent) []const io.Request.Part {
    const start = batch.parts.items.len;
    var next: ?u32 = extent.first_need;
    while (next) |need_index| : (next = batch.needs.items[need_index].sibling) {
        const range = &batch.needs.items[need_index].range;
        batch.parts.appendAssumeCapacity(.{ .offset = range.offset, .bytes = range.end() - range.offset });
    }
    return batch.parts.items[start..];
}

fn onRead(finished: *io.Files.Read) void {
    const read: *Batch.Read = @fieldParentPtr("read", finished);
    const fetcher: *Fetcher = @ptrCast(@alignCast(read.owner));
    if (finished.parts.len == 0) fetcher.in_flight_bytes -= finished.buffer.len else fetcher.remote_count -= 1;
    // Now the bytes are in the CPU's cache, and other reads keep the storage busy.
    checks.apply(fetcher.pipeline.gpa, read) catch return fetcher.breakDown();
    read.batch.unread_count -= 1;
    if (read.batch.unread_count == 0) fetcher.finish(read.batch, .waited);
}

fn finish(fetcher: *Fetcher, batch: *Batch, speed: enum { cached, waited }) void {
    const pipeline = fetcher.pipeline;
    if (batch.pieces.items.len > 0) Packs.assemble(pipeline.gpa, batch) catch return fetcher.breakDown();
    if (batch.unpacking.wishes.items.len > 0) Unpacking.finish(pipeline.gpa, batch, &fetcher.scratch) catch return fetcher.breakDown();
    if (batch.continuations.items.len > 0) Slices.join(pipeline.gpa, batch) catch return fetcher.breakDown();
    var cost: io.Request.Cost = .{};
    var opening_request_count: u64 = 0;
    for (batch.reads.items) |*read| {
        cost.add(read.read.cost);
        opening_request_count += read.read.opening_request_count;
        if (read.read.was_widened) pipeline.noteDirectFile();
    }

    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.stats.cost.add(cost);
    pipeline.stats.index_request_count += opening_request_count;
    pipeline.stats.used_bytes += batch.range_bytes;
    pipeline.noteSpeed(batch, speed == .cached);
    pipeline.markReady(batch);
}
