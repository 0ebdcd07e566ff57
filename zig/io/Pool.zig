//! Threads that perform blocking operations for one loop. They start as they are needed, and end
//! when they have been idle for a while. All pools of a process share one limit.

const std = @import("std");
const linux = std.os.linux;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const blocking = @import("blocking.zig");
const sync = @import("sync.zig");
const Pool = @This();

/// An eventfd, which becomes readable when `done` gets its first item.
bell: i32,
thread_count_max: usize,
mutex: sync.Mutex = .{},
work_ready: sync.Condition = .{},
thread_count: usize = 0,
/// Each thread that ends joins the one before it, and `deinit` the last.
last_ended: ?std.c.pthread_t = null,
/// Signalled as the last thread ends.
has_no_threads: sync.Condition = .{},
work: Queue(Request) = .{},
/// Requests that are queued or being performed.
work_count: usize = 0,
done: Queue(Request) = .{},
stopping: bool = false,

/// Enough for two streams on the slowest storage. Past it, each pool still gets a few threads.
const process_thread_count_max = 512;
const own_thread_count = 2;
const idle_milliseconds = 1000;

var process_thread_count: std.atomic.Value(usize) = .init(0);
var watches_forks: std.atomic.Value(bool) = .init(false);

/// The pool must have no work left.
pub fn deinit(pool: *Pool) void {
    pool.mutex.lock();
    defer pool.mutex.unlock();
    pool.stopping = true;
    pool.work_ready.broadcast();
    while (pool.thread_count > 0) pool.has_no_threads.wait(&pool.mutex, .never);
    if (pool.last_ended) |thread| _ = std.c.pthread_join(thread, null);
    _ = linux.close(pool.bell);
}

pub fn start(pool: *Pool, request: *Request) void {
    pool.mutex.lock();
    defer pool.mutex.unlock();
    pool.work.push(request);
    pool.work_count += 1;
    pool.work_ready.signal();
    if (pool.thread_count >= @min(pool.work_count, pool.thread_count_max)) return;
    if (pool.thread_count >= own_thread_count and process_thread_count.load(.monotonic) >= process_thread_count_max) return;

    pool.thread_count += 1;
    pool.mutex.unlock();
    if (!watches_forks.swap(true, .monotonic)) _ = std.c.pthread_atfork(null, null, forgetThreads);
    const spawned = sync.spawn(run, .{pool});
    pool.mutex.lock();
    if (spawned) |_| return else |_| pool.thread_count -= 1;
    // Under a limit on threads, slow is better than failed.
    if (pool.thread_count == 0) while (pool.work.pop()) |own| pool.perform(own);
}

fn forgetThreads() callconv(.c) void {
    process_thread_count.store(0, .monotonic);
}

pub fn collect(pool: *Pool) Queue(Request) {
    pool.mutex.lock();
    defer pool.mutex.unlock();
    return pool.done.take();
}

/// Hands over a request that was performed elsewhere. May be called from any thread.
pub fn deliver(pool: *Pool, request: *Request) void {
    pool.mutex.lock();
    defer pool.mutex.unlock();
    pool.addDone(request);
}

/// May be called from any thread.
pub fn ring(pool: *const Pool) void {
    _ = linux.write(pool.bell, std.mem.asBytes(&@as(u64, 1)), @sizeOf(u64));
}

pub fn silence(pool: *const Pool) void {
    var count: u64 = undefined;
    _ = linux.read(pool.bell, std.mem.asBytes(&count), @sizeOf(u64));
}

fn run(pool: *Pool) void {
    _ = process_thread_count.fetchAdd(1, .monotonic);
    defer _ = process_thread_count.fetchSub(1, .monotonic);
    pool.mutex.lock();
    var patience: ?sync.Deadline = null;
    while (!pool.stopping) {
        if (pool.work.pop()) |request| {
            pool.perform(request);
            patience = null;
            continue;
        }
        patience = patience orelse .after(idle_milliseconds);
        if (patience.?.hasPassed()) break;
        pool.work_ready.wait(&pool.mutex, patience.?);
    }
    pool.thread_count -= 1;
    if (pool.thread_count == 0) pool.has_no_threads.signal();
    const before = pool.last_ended;
    pool.last_ended = std.c.pthread_self();
    pool.mutex.unlock();
    if (before) |thread| _ = std.c.pthread_join(thread, null);
}

fn perform(pool: *Pool, request: *Request) void {
    pool.mutex.unlock();
    blocking.perform(request);
    pool.mutex.lock();
    pool.addDone(request);
    pool.work_count -= 1;
}

fn addDone(pool: *Pool, request: *Request) void {
    if (pool.done.isEmpty()) pool.ring();
    pool.done.push(request);
}
