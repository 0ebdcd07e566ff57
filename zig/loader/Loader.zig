//! The read engine as its consumer sees it: push row numbers, or run a script, and take batches.
//!
//! One thread at a time may consume. A loader does not survive a fork.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Catalog = @import("Catalog.zig");
const Fetcher = @import("Fetcher.zig");
const Pipeline = @import("Pipeline.zig");
const Loader = @This();

pipeline: Pipeline,
options: Options,
fetchers: std.ArrayList(Fetcher) = .empty,
threads: std.ArrayList(std.Thread) = .empty,

pub const Stats = Pipeline.Stats;

pub const Options = struct {
    /// Null if a script gives the rows. It must outlive the loader.
    catalog: ?*const Catalog = null,
    /// Bounds the memory for rows that have been read ahead and for index blocks.
    budget_bytes: u64,
    /// With none, `next` does the reading itself, which suits single rows.
    thread_count: usize,
    loop: io.Loop.Options = .{},

    /// A small budget should not make every row read its index block again.
    pub fn indexCacheBytes(options: Options) u64 {
        return (16 << 20) + options.budget_bytes / 4;
    }
};

/// The loader must not move afterwards. On `error.Unavailable`, `reason` says why.
pub fn init(loader: *Loader, gpa: Allocator, options: Options, reason: *[]const u8) io.Loop.InitError!void {
    loader.* = .{ .options = options, .pipeline = .{ .gpa = gpa, .budget_bytes = options.budget_bytes - options.budget_bytes / 4 } };
    errdefer loader.stop();
    const fetcher_count = std.math.clamp(options.thread_count, 1, Pipeline.fetcher_count_max);
    try loader.fetchers.ensureTotalCapacityPrecise(gpa, fetcher_count);
    try loader.threads.ensureTotalCapacityPrecise(gpa, fetcher_count);
    for (0..fetcher_count) |seat_index| {
        const loop: io.Loop = try .init(gpa, options.loop, reason);
        const fetcher = loader.fetchers.addOneAssumeCapacity();
        fetcher.* = .{ .pipeline = &loader.pipeline, .seat_index = seat_index, .loop = loop, .files = .init(&fetcher.loop) };
        loader.pipeline.fetchers[seat_index].is_taken = true;
    }
    const first = &loader.fetchers.items[0];
    if (options.catalog) |catalog| first.resolver = .{
        .catalog = catalog,
        .cache = .{ .gpa = gpa, .files = &first.files, .bytes_max = options.indexCacheBytes() },
    };
    if (options.thread_count == 0) return;
    reason.* = "no thread can be started; see ulimit -u";
    for (loader.fetchers.items) |*fetcher| {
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
    loader.threads.clearAndFree(pipeline.gpa);
    loader.fetchers.clearAndFree(pipeline.gpa);
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    pipeline.clear();
}

/// With `together`, the rows are planned as one batch as far as the budget allows, so that
/// neighbours merge however far apart they are in the list.
pub fn push(loader: *Loader, row_numbers: []const u64, together: bool) error{ OutOfMemory, Invalid }!void {
    const pipeline = &loader.pipeline;
    const row_count = (loader.options.catalog orelse return error.Invalid).rowCount();
    for (row_numbers) |number| if (number >= row_count) return error.Invalid;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    if (pipeline.is_stopped) return error.Invalid;
    try pipeline.requests.ensureUnusedCapacity(pipeline.gpa, row_numbers.len);
    for (row_numbers, 1..) |number, count| {
        pipeline.requests.pushBackAssumeCapacity(.{ .row_number = @intCast(number), .is_held = together and count < row_numbers.len });
    }
    pipeline.wake(0);
}

/// The next batch, which the caller must release; null after a script's last.
pub fn next(loader: *Loader, deadline: io.sync.Deadline) error{ OutOfMemory, Timeout }!?*Batch {
    const pipeline = &loader.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    var has_waited = false;
    while (true) : (has_waited = true) {
        if (pipeline.takeReady()) |batch| return batch;
        if (pipeline.is_broken) return error.OutOfMemory;
        if (pipeline.is_stopped or (pipeline.is_complete and pipeline.batches.isEmpty())) return null;
        if (has_waited and deadline.hasPassed()) return error.Timeout;

        // A slow script must not keep finished rows back, nor a quick one hand them over singly.
        const awaits_script = loader.options.catalog == null and pipeline.batches.isEmpty();
        if (awaits_script and has_waited) {
            pipeline.is_hungry = true;
            pipeline.sealOpen();
        }
        if (loader.threads.items.len > 0) {
            pipeline.has_batch.wait(&pipeline.mutex, if (awaits_script and !has_waited) .after(2) else deadline);
        } else {
            pipeline.mutex.unlock();
            _ = loader.fetchers.items[0].step(deadline);
            pipeline.mutex.lock();
        }
    }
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
