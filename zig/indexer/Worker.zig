//! Runs jobs on one event loop, and decides what to start next.
//!
//! It starts further work only when it would otherwise wait. Cached data therefore gets one
//! read at a time, which stays in the CPU's cache, and slow storage gets a full queue.

const std = @import("std");
const io = @import("io");
const Context = @import("Context.zig");
const Job = @import("Job.zig");
const Pages = @import("Pages.zig");
const Report = @import("Report.zig");
const Shard = @import("discovery.zig").Shard;
const Worker = @This();

context: Context,
board: *Board,
/// In the order in which they were claimed.
jobs: std.ArrayList(*Job) = .empty,
job_count_max: usize,

/// A job has its shard and its index open.
pub const descriptors_per_job = 2;

/// The shards of a run. Workers claim them in order, and post their reports.
pub const Board = struct {
    shards: []const *Shard,
    worker_count: usize,
    progress: Context.Progress = .{},
    /// Guards the shards' reports.
    mutex: io.sync.Mutex = .{},
    posted: io.sync.Condition = .{},

    pub fn post(board: *Board, shard: *Shard, report: Report) void {
        board.mutex.lock();
        defer board.mutex.unlock();
        shard.report = report;
        _ = board.progress.finished_count.fetchAdd(1, .monotonic);
        _ = board.progress.row_count.fetchAdd(report.facts.row_count, .monotonic);
        board.posted.broadcast();
    }
};

pub fn deinit(worker: *Worker) void {
    const context = &worker.context;
    worker.jobs.deinit(context.gpa);
    context.slabs.deinit(context.gpa);
    context.dropSpare();
    context.pages.deinit();
    context.loop.deinit();
}

/// Returns when no shard is left, or soon after the run is cancelled.
pub fn run(worker: *Worker) void {
    const loop = &worker.context.loop;
    while (!worker.board.progress.cancelled.load(.monotonic)) {
        worker.reap();
        if (loop.poll(.now) or worker.feed() or worker.widen()) continue;
        if (worker.jobs.items.len == 0) return;
        _ = loop.poll(.never);
    }
    loop.drain();
    for (worker.jobs.items) |job| worker.destroy(job);
}

fn reap(worker: *Worker) void {
    var kept_count: usize = 0;
    for (worker.jobs.items) |job| {
        if (job.state == .scanning and job.scan.?.is_settled) job.onScanned();
        if (job.state != .done) {
            worker.jobs.items[kept_count] = job;
            kept_count += 1;
            continue;
        }
        worker.board.post(job.shard, job.report);
        job.report.text = "";
        worker.destroy(job);
    }
    worker.jobs.items.len = kept_count;
}

fn destroy(worker: *Worker, job: *Job) void {
    job.deinit();
    worker.context.gpa.destroy(job);
}

fn feed(worker: *Worker) bool {
    for (worker.jobs.items) |job| if (job.state == .scanning and job.scan.?.feed()) return true;
    return false;
}

/// Prefers the shards in hand to new ones: each that is being scanned holds a log.
fn widen(worker: *Worker) bool {
    const context = &worker.context;
    if (context.loop.pending_count >= context.loop.depth) return false;
    var waiting: ?*Job = null;
    var preparing_count: usize = 0;
    var held_bytes: u64 = 0;
    for (worker.jobs.items) |job| switch (job.state) {
        .scanning => switch (job.scan.?.widen()) {
            .widened => return true,
            .unsated => return false,
            .sated => held_bytes += job.scan.?.heldBytes(),
        },
        .finishing => held_bytes += if (job.scan) |*scan| scan.heldBytes() else 0,
        .verifying => held_bytes += job.buffer.len,
        .wants_to_scan, .wants_to_verify => waiting = waiting orelse job,
        .preparing => preparing_count += 1,
        .done => {},
    };
    if (waiting) |job| {
        if (held_bytes > Pages.bytes_max / 2) return false;
        job.proceed();
        return true;
    }
    return worker.claim(preparing_count);
}

fn claim(worker: *Worker, preparing_count: usize) bool {
    const board = worker.board;
    const claimed_count = &board.progress.claimed_count;
    // Near the end, a worker that took many shards at once would leave the others without any.
    const left_count = board.shards.len -| claimed_count.load(.monotonic);
    if (left_count == 0 or preparing_count > left_count / (8 * board.worker_count)) return false;
    if (worker.jobs.items.len == worker.job_count_max) return false;

    const shard_index = claimed_count.fetchAdd(1, .monotonic);
    if (shard_index >= board.shards.len) return false;
    const shard = board.shards[shard_index];
    const job = worker.createJob() catch {
        board.post(shard, .{ .outcome = .unavailable });
        return true;
    };
    job.start(&worker.context, shard);
    return true;
}

fn createJob(worker: *Worker) error{OutOfMemory}!*Job {
    try worker.jobs.ensureUnusedCapacity(worker.context.gpa, 1);
    const job = try worker.context.gpa.create(Job);
    worker.jobs.appendAssumeCapacity(job);
    return job;
}
