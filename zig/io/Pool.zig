//! Threads that perform blocking operations for one loop. They start as they are needed.

const std = @import("std");
const linux = std.os.linux;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const blocking = @import("blocking.zig");
const sync = @import("sync.zig");
const Pool = @This();

/// An eventfd, which becomes readable when `done` gets its first item.
bell: i32,
threads: std.ArrayList(std.Thread),
mutex: sync.Mutex = .{},
work_ready: sync.Condition = .{},
work: Queue(Request) = .{},
/// Requests that are queued or being performed.
work_count: usize = 0,
done: Queue(Request) = .{},
stopping: bool = false,

/// The pool must have no work left.
pub fn deinit(pool: *Pool, gpa: std.mem.Allocator) void {
    pool.mutex.lock();
    pool.stopping = true;
    pool.work_ready.broadcast();
    pool.mutex.unlock();
    for (pool.threads.items) |thread| thread.join();
    pool.threads.deinit(gpa);
    _ = linux.close(pool.bell);
}

pub fn start(pool: *Pool, request: *Request) void {
    pool.mutex.lock();
    pool.work.push(request);
    pool.work_count += 1;
    const is_short = pool.work_count > pool.threads.items.len;
    pool.work_ready.signal();
    pool.mutex.unlock();
    if (!is_short or pool.threads.items.len == pool.threads.capacity) return;

    if (sync.spawn(run, .{pool})) |thread| return pool.threads.appendAssumeCapacity(thread) else |_| {}
    // Under a limit on threads, slow is better than failed.
    if (pool.threads.items.len > 0) return;
    pool.mutex.lock();
    defer pool.mutex.unlock();
    pool.perform(pool.work.pop().?);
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
    pool.mutex.lock();
    defer pool.mutex.unlock();
    while (!pool.stopping) {
        if (pool.work.pop()) |request| pool.perform(request) else pool.work_ready.wait(&pool.mutex, .never);
    }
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
