//! The read engine as its consumer sees it: push row numbers, or run a script, and take batches.
//!
//! One thread at a time may consume. A loader does not survive a fork.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Catalog = @import("catalog").Catalog;
const Fetcher = @import("Fetcher.zig");
const Packs = @import("Packs.zig");
const Pipeline = @import("Pipeline.zig");
const destinations = @import("destinations.zig");
const Loader = @This();

pipeline: Pipeline,
options: Options,
/// The resolver fills it, and all fetchers read what it has given out.
packs: Packs,
/// One for each thread, and last the consumer's own.
fetchers: std.ArrayList(Fetcher) = .empty,
threads: std.ArrayList(std.Thread) = .empty,

pub const Host = destinations.Host;
pub const Request = Pipeline.Request;
pub const Slice = Pipeline.Slice;
pub const Stats = Pipeline.Stats;

pub const Options = struct {
    /// Null if a script gives the rows. It must outlive the loader.
    catalog: ?*const Catalog = null,
    /// Bounds the memory for rows that have been read ahead and for index blocks.
    budget_bytes: u64,
    /// With none, `next` does all the reading itself, which suits single rows.
    thread_count: usize,
    /// Whether rows come at random, so that it pays to know them far ahead.
    is_shuffled: bool = false,
    caching: io.Request.Caching = .keep,
    loop: io.Loop.Options = .{},

    /// A small budget should not make every row read its index block again.
    pub fn indexBytes(options: Options) u64 {
        return (16 << 20) + options.budget_bytes / 4;
    }
};

/// The loader must not move afterwards. On `error.Unavailable`, `reason` says why.
pub fn init(loader: *Loader, gpa: Allocator, options: Options, reason: *[]const u8) io.Loop.InitError!void {
    loader.* = .{ .options = options, .packs = .{ .arena = .init(gpa) }, .pipeline = .{ .gpa = gpa, .budget_bytes = options.budget_bytes - options.budget_bytes / 4 } };
    errdefer loader.stop();
    const fetcher_count = @min(options.thread_count + 1, Pipeline.fetcher_count_max);
    try loader.fetchers.ensureTotalCapacityPrecise(gpa, fetcher_count);
    try loader.threads.ensureTotalCapacityPrecise(gpa, fetcher_count);
    for (0..fetcher_count) |seat_index| {
        const loop: io.Loop = try .init(gpa, options.loop, reason);
        const fetcher = loader.fetchers.addOneAssumeCapacity();
        fetcher.* = .{ .pipeline = &loader.pipeline, .seat_index = seat_index, .loop = loop, .files = .init(&fetcher.loop) };
        fetcher.files.caching = options.caching;
        loader.pipeline.fetchers[seat_index].is_taken = true;
    }
    const first = &loader.fetchers.items[0];
    if (options.catalog) |catalog| first.resolver = .{
        .catalog = catalog,
        .packs = &loader.packs,
        .cache = .{ .gpa = gpa, .gathering = .{ .files = &first.files }, .bytes_max = options.indexBytes() },
        .lookahead = .{ .catalog = catalog, .bytes_max = if (options.is_shuffled) options.indexBytes() / 8 * 7 else 0 },
        .bytes_max = options.indexBytes(),
    };
    reason.* = "no thread can be started; see ulimit -u";
    for (loader.fetchers.items[0 .. fetcher_count - 1]) |*fetcher| {
        loader.threads.appendAssumeCapacity(io.sync.spawn(Fetcher.run, .{fetcher}) catch return error.Unavailable);
    }
}

/// Frees the threads, files and memory. A script's further calls fail, and batches that the
/// consumer holds stay valid until it releases them. Stopping again does nothing.
pub fn stop(loader: *Loader) void {
    const pipeline = &loader.pipeline;
    pipeline.mutex.lock();
    pipeline.is_stopped = true;
    pipeline.has_room.broadcast();
    pipeline.has_batch.broadcast();
    pipeline.mutex.unlock();
    for (loader.fetchers.items) |*fetcher| fetcher.loop.wake();
    for (loader.threads.items) |thread| thread.join();
    for (loader.fetchers.items) |*fetcher| fetcher.deinit();
    loader.packs.arena.deinit();
    loader.packs = .{ .arena = .init(pipeline.gpa) };
    loader.threads.clearAndFree(pipeline.gpa);
    loader.fetchers.clearAndFree(pipeline.gpa);
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.clear();
}

/// With `together`, the rows are planned as one batch as far as the budget allows, so that
/// neighbours merge however far apart they are in the list.
pub fn push(loader: *Loader, requests: []const Request, together: bool) error{ OutOfMemory, Invalid }!void {
    const pipeline = &loader.pipeline;
    const row_count = (loader.options.catalog orelse return error.Invalid).rowCount();
    for (requests) |request| if (request.row_number >= row_count) return error.Invalid;
    if (requests.len > 0 and requests[requests.len - 1].continues) return error.Invalid;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    if (pipeline.is_stopped) return error.Invalid;
    try pipeline.requests.ensureUnusedCapacity(pipeline.gpa, requests.len);
    for (requests, 1..) |given, count| {
        var request = given;
        request.is_held = together and count < requests.len;
        pipeline.requests.pushBackAssumeCapacity(request);
    }
    pipeline.wake(0);
}

pub fn pushSlices(loader: *Loader, slices: []const Slice) error{ OutOfMemory, Invalid }!void {
    const pipeline = &loader.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    if (pipeline.is_stopped) return error.Invalid;
    try pipeline.slices.ensureUnusedCapacity(pipeline.gpa, slices.len);
    for (slices) |slice| pipeline.slices.pushBackAssumeCapacity(slice);
}

/// Asks the host for memory to read into, as far as that pays now. Call it before each `next`.
pub fn offerDestinations(loader: *Loader, host: Host) void {
    const pipeline = &loader.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    var waiting = pipeline.unclaimed;
    while (waiting) |batch| : (waiting = batch.next) {
        if (!batch.was_offered and pipeline.suitsDestinations(batch)) destinations.assign(batch, host);
        batch.was_offered = true;
    }
}

/// The next batch, which the caller must release; null after a script's last.
pub fn next(loader: *Loader, deadline: io.sync.Deadline) error{ OutOfMemory, Timeout }!?*Batch {
    const pipeline = &loader.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    const own = loader.fetchers.lastPtr() orelse return null;
    own.closeRetired();
    var has_waited = false;
    while (true) : (has_waited = true) {
        // Nobody else would see its reads through, so it does not leave them for a ready batch.
        const is_engaged = loader.threads.items.len > 0 and own.loop.pending_count > 0;
        if (!is_engaged) if (pipeline.takeReady()) |batch| return batch;
        if (pipeline.is_broken) return error.OutOfMemory;
        if (pipeline.is_complete and pipeline.batches.isEmpty()) return null;
        if (has_waited and deadline.hasPassed()) return error.Timeout;

        // Reading cached data is copying. The consumer would rather do that than wait for it, and
        // then finds the bytes in its own CPU's cache.
        const batch = if (loader.threads.items.len > 0 and !is_engaged and pipeline.isCached()) pipeline.claim() else null;
        if (loader.threads.items.len == 0 or is_engaged or batch != null) {
            pipeline.mutex.unlock();
            defer pipeline.mutex.lock();
            if (batch) |claimed| own.help(claimed) else _ = if (is_engaged) own.loop.poll(deadline) else own.step(deadline);
        } else loader.wait(deadline);
    }
}

/// A slow script must not keep finished rows back, nor a quick one hand them over singly.
fn wait(loader: *Loader, deadline: io.sync.Deadline) void {
    const pipeline = &loader.pipeline;
    const awaits_script = loader.options.catalog == null and pipeline.batches.isEmpty() and !pipeline.is_hungry;
    const patience: io.sync.Deadline = .after(2);
    pipeline.has_batch.wait(&pipeline.mutex, if (awaits_script) patience else deadline);
    if (!awaits_script or !pipeline.batches.isEmpty() or !patience.hasPassed()) return;
    pipeline.is_hungry = true;
    pipeline.sealOpen();
}

pub fn release(loader: *Loader, batch: *Batch) void {
    loader.pipeline.mutex.lock();
    defer loader.pipeline.mutex.unlock();
    loader.pipeline.release(batch);
}

pub fn stats(loader: *Loader) Stats {
    loader.pipeline.mutex.lock();
    defer loader.pipeline.mutex.unlock();
    return loader.pipeline.stats;
}
