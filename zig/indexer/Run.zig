//! One call of the indexer: it finds the shards, runs a worker on each core, and hands out the
//! reports in the order of the input.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const utix = @import("utix");
const Failure = @import("catalog").Failure;
const Keying = @import("Keying.zig");
const Options = @import("Options.zig");
const Pages = @import("Pages.zig");
const Worker = @import("Worker.zig");
const discovery = @import("discovery.zig");
const manifests = @import("manifests.zig");
const Run = @This();

gpa: Allocator,
arena: std.heap.ArenaAllocator,
options: Options,
/// Set when `start` fails.
problem: []const u8 = "out of memory",
found: discovery.Found = .{},
board: Worker.Board = .{ .shards = &.{}, .worker_count = 1 },
workers: std.ArrayList(Worker) = .empty,
threads: std.ArrayList(std.Thread) = .empty,
/// How far `next` has come through the shards.
reported_count: usize = 0,
keying: ?Keying = null,
/// Whether shards are being worked on, so that the manifests may have to follow.
is_under_way: bool = false,

/// Each takes a few MB, and four parse headers faster than any storage delivers them.
const worker_count_max = 4;

pub const StartError = error{
    OutOfMemory,
    /// The options are wrong.
    Invalid,
    /// The machine cannot do as they ask.
    Unavailable,
};

pub fn init(gpa: Allocator, options: Options) Run {
    return .{ .gpa = gpa, .arena = .init(gpa), .options = options };
}

/// Cancels what is unfinished. No partial file remains.
pub fn deinit(run: *Run) void {
    run.stop();
    if (run.keying) |*keying| keying.deinit(run.gpa);
    for (run.found.shards) |*shard| shard.report.clearText(run.gpa);
    run.arena.deinit();
}

/// The run must not move afterwards.
pub fn start(run: *Run) StartError!void {
    const arena = run.arena.allocator();
    if (run.options.keys and run.options.part != null) {
        run.problem = "a key index covers all shards, so it cannot be built in parts; ask for keys in a run of its own, once the parts have ended";
        return error.Invalid;
    }
    if ((run.options.checksums == true or (run.options.key_rule orelse .@"first-dot") != .@"first-dot") and run.options.format != .msgpack) {
        run.problem = "the older formats have no room for checksums or a key rule; leave the format at msgpack";
        return error.Invalid;
    }
    const rules = try utix.Rules.parse(arena, run.options.meta_rules orelse &.{}, &run.problem);
    run.found = try discovery.discover(run.gpa, arena, &run.options, &run.problem);
    if (run.options.mode == .inspect and !run.options.ignores_manifest) try manifests.apply(run.gpa, arena, &run.options, &run.found);

    var pending: std.ArrayList(*discovery.Shard) = try .initCapacity(arena, run.found.shards.len);
    for (run.found.shards, 0..) |*shard, i| {
        if (run.isOurs(i) and shard.report.outcome == .pending) pending.appendAssumeCapacity(shard);
    }
    if (run.options.mode == .delegate) {
        run.board.shards = pending.items;
        run.is_under_way = true;
        return;
    }
    // One loop is set up even without work, so that a back end that cannot run is always refused.
    const worker_count = std.math.clamp(pending.items.len, 1, @min(io.sync.cpuCount(), worker_count_max));
    run.board = .{ .shards = pending.items, .worker_count = worker_count };
    try run.workers.ensureTotalCapacityPrecise(arena, worker_count);
    try run.threads.ensureTotalCapacityPrecise(arena, worker_count);
    for (0..worker_count) |_| try run.addWorker(rules);
    for (run.found.shards) |*shard| shard.report.backend = run.workers.items[0].context.loop.backend();
    for (run.workers.items) |*worker| run.threads.appendAssumeCapacity(io.sync.spawn(Worker.run, .{worker}) catch break);
    run.is_under_way = run.threads.items.len > 0;
    if (run.is_under_way) return;
    run.problem = "no thread can be started; see ulimit -u";
    return error.Unavailable;
}

/// The next shard, once it has its report; null after the last.
pub fn next(run: *Run, deadline: io.sync.Deadline) error{Timeout}!?*discovery.Shard {
    while (run.reported_count < run.found.shards.len and !run.isOurs(run.reported_count)) run.reported_count += 1;
    if (run.reported_count == run.found.shards.len) return null;
    const shard = &run.found.shards[run.reported_count];
    run.board.mutex.lock();
    defer run.board.mutex.unlock();
    while (shard.report.outcome == .pending) {
        if (deadline.hasPassed()) return error.Timeout;
        run.board.posted.wait(&run.board.mutex, deadline);
    }
    run.reported_count += 1;
    return shard;
}

/// After the last shard: brings the manifests and the key indexes up to date. Returns why a key
/// index could not be, if so. After a timeout, call it again.
pub fn finish(run: *Run, deadline: io.sync.Deadline) error{Timeout}!?Failure {
    run.stop();
    if (!run.options.keys) return null;
    if (run.keying == null) {
        run.keying = .{};
        run.keying.?.start(run.gpa, &run.options, run.found);
    }
    try run.keying.?.wait(deadline);
    return run.keying.?.failure;
}

/// Ends the workers, finished or not, and brings the manifests up to date with what they did.
fn stop(run: *Run) void {
    defer run.is_under_way = false;
    const is_complete = run.board.progress.finished_count.load(.monotonic) == run.board.shards.len;
    run.board.progress.cancelled.store(true, .monotonic);
    for (run.workers.items) |*worker| worker.context.loop.wake();
    while (run.threads.pop()) |thread| thread.join();
    for (run.workers.items) |*worker| {
        io.descriptors.release(Worker.descriptors_per_job * worker.job_count_max);
        worker.deinit();
    }
    run.workers.items.len = 0;
    if (!run.is_under_way or run.options.keeps_manifests) return;
    run.sweep() catch {};
    if (run.options.mode != .inspect) manifests.removeOutdated(run.gpa, run.options.storage, run.found) catch {};
    if (is_complete and run.options.part == null) manifests.write(run.gpa, &run.options, run.found) catch {};
}

/// Where a shard has needed an index, an earlier run may have been killed while it wrote one.
fn sweep(run: *Run) Allocator.Error!void {
    var folders: std.array_hash_map.String(void) = .empty;
    defer folders.deinit(run.gpa);
    for (run.board.shards) |shard| if (shard.report.outcome == .indexed) try folders.put(run.gpa, io.paths.folderOf(shard.index_path), {});
    for (folders.keys()) |folder| run.options.storage.sweep(folder);
}

fn isOurs(run: *const Run, shard_index: usize) bool {
    const part = run.options.part orelse return true;
    return shard_index % part.count == part.index;
}

fn addWorker(run: *Run, rules: utix.Rules) StartError!void {
    var pages: Pages = try .init(if (run.options.storage.remote == null) Pages.bytes_max else Pages.bytes_max_remote);
    errdefer pages.deinit();
    var reason: []const u8 = "";
    const loop = io.Loop.init(run.gpa, .{ .backend = run.options.backend, .depth = run.options.queue_depth }, &reason) catch |err| {
        if (err == error.OutOfMemory) return error.OutOfMemory;
        run.problem = reason;
        return error.Unavailable;
    };
    const fitting_count = io.descriptors.spareCount() / (Worker.descriptors_per_job * (run.board.worker_count - run.workers.items.len));
    const job_count_max = @max(1, @min(fitting_count, run.options.queue_depth, run.board.shards.len));
    _ = io.descriptors.makeRoom(Worker.descriptors_per_job * job_count_max, io.descriptors.countMax());
    io.descriptors.hold(Worker.descriptors_per_job * job_count_max);
    run.workers.appendAssumeCapacity(.{
        .board = &run.board,
        .job_count_max = job_count_max,
        .context = .{
            .gpa = run.gpa,
            .options = &run.options,
            .rules = rules,
            .progress = &run.board.progress,
            .loop = loop,
            .pages = pages,
        },
    });
}
