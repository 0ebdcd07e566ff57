//! The process's one budget of file descriptors, and the open files that nobody is reading.
//!
//! Whoever needs room closes the file that has been idle longest, whosever it is. A forked child
//! inherits the list, and so can close its copies of its parent's idle files.

const std = @import("std");
const Request = @import("Request.zig");
const Simulator = @import("Simulator.zig");
const blocking = @import("blocking.zig");
const sync = @import("sync.zig");

/// A file that any thread may close, until its owner reclaims it. It must not move meanwhile.
pub const Idle = struct {
    file: Request.File,
    simulator: ?*Simulator,
    is_closed: std.atomic.Value(bool) = .init(false),
    node: std.DoublyLinkedList.Node = .{},
};

var held_count: std.atomic.Value(usize) = .init(0);
var idle_count: std.atomic.Value(usize) = .init(0);
var watches_forks: std.atomic.Value(bool) = .init(false);
var mutex: sync.Mutex = .{};
/// The least recently used first.
var idle_files: std.DoublyLinkedList = .{};

/// Half of the process's descriptors are left to the program around us.
pub fn countMax() usize {
    const limit = std.posix.getrlimit(.NOFILE) catch return 128;
    return @min(limit.cur / 2, 4096) -| 8;
}

/// How many could be had within the budget, if all idle files were closed.
pub fn spareCount() usize {
    return (countMax() + idle_count.load(.monotonic)) -| held_count.load(.monotonic);
}

/// Closes idle files until `count` more fit under `count_max`. Returns whether they do.
pub fn makeRoom(count: usize, count_max: usize) bool {
    while (held_count.load(.monotonic) + count > count_max) if (!closeOldest()) return false;
    return true;
}

/// Counts descriptors that are about to be opened, whether or not they fit.
pub fn hold(count: usize) void {
    _ = held_count.fetchAdd(count, .monotonic);
}

pub fn release(count: usize) void {
    _ = held_count.fetchSub(count, .monotonic);
}

pub fn heldCount() usize {
    return held_count.load(.monotonic);
}

pub fn offer(idle: *Idle) void {
    // A child must not inherit the mutex from a thread that it lacks.
    if (!watches_forks.load(.monotonic) and !watches_forks.swap(true, .monotonic)) _ = std.c.pthread_atfork(lock, unlock, unlock);
    lock();
    defer unlock();
    idle_files.append(&idle.node);
    _ = idle_count.fetchAdd(1, .monotonic);
}

/// Returns whether the file is still open. If not, it has been released, too.
pub fn reclaim(idle: *Idle) bool {
    lock();
    defer unlock();
    if (idle.is_closed.load(.monotonic)) return false;
    idle_files.remove(&idle.node);
    _ = idle_count.fetchSub(1, .monotonic);
    return true;
}

/// Returns whether there was an idle file.
pub fn closeOldest() bool {
    const file, const simulator = oldest: {
        lock();
        defer unlock();
        const idle: *Idle = @fieldParentPtr("node", idle_files.popFirst() orelse return false);
        _ = idle_count.fetchSub(1, .monotonic);
        idle.is_closed.store(true, .monotonic);
        break :oldest .{ idle.file, idle.simulator };
    };
    // This may take a round trip, so the mutex is free by now.
    close(file, simulator);
    release(1);
    return true;
}

pub fn close(file: Request.File, simulator: ?*Simulator) void {
    if (file.remote != null) return;
    if (simulator) |storage| storage.close(file) else blocking.close(file);
}

/// Whether an operation has failed for want of a descriptor, which says nothing of its file.
pub fn areExhausted(errno: Request.Errno) bool {
    return errno == .MFILE or errno == .NFILE;
}

pub const exhaustion = "too many files are open in this process; close some, or raise ulimit -n";

fn lock() callconv(.c) void {
    mutex.lock();
}

fn unlock() callconv(.c) void {
    mutex.unlock();
}
