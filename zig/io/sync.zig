//! Threads, locks and time, on libc's primitives, which the Python process around us uses too.

const std = @import("std");
const c = std.c;
const linux = std.os.linux;

pub const Mutex = struct {
    inner: c.pthread_mutex_t = .{},

    pub fn lock(mutex: *Mutex) void {
        std.debug.assert(c.pthread_mutex_lock(&mutex.inner) == .SUCCESS);
    }

    pub fn unlock(mutex: *Mutex) void {
        std.debug.assert(c.pthread_mutex_unlock(&mutex.inner) == .SUCCESS);
    }
};

/// Waits may end early, so callers test their condition in a loop. All calls need the mutex.
pub const Condition = struct {
    epoch: std.atomic.Value(u32) = .init(0),
    waiter_count: u32 = 0,

    pub fn wait(condition: *Condition, mutex: *Mutex, deadline: Deadline) void {
        const seen = condition.epoch.load(.monotonic);
        const timeout = deadline.remaining();
        condition.waiter_count += 1;
        mutex.unlock();
        _ = linux.futex_4arg(&condition.epoch, .{ .cmd = .WAIT, .private = true }, seen, if (timeout) |*t| t else null);
        mutex.lock();
        condition.waiter_count -= 1;
    }

    pub fn signal(condition: *Condition) void {
        condition.wake(1);
    }

    pub fn broadcast(condition: *Condition) void {
        condition.wake(std.math.maxInt(i32));
    }

    fn wake(condition: *Condition, count: u32) void {
        if (condition.waiter_count == 0) return;
        _ = condition.epoch.fetchAdd(1, .monotonic);
        _ = linux.futex_3arg(&condition.epoch, .{ .cmd = .WAKE, .private = true }, count);
    }
};

pub const Deadline = struct {
    at_ns: u64,

    pub const now: Deadline = .{ .at_ns = 0 };
    pub const never: Deadline = .{ .at_ns = std.math.maxInt(u64) };

    pub fn after(milliseconds: u32) Deadline {
        return .{ .at_ns = clockNs() + @as(u64, milliseconds) * std.time.ns_per_ms };
    }

    pub fn hasPassed(deadline: Deadline) bool {
        return deadline.at_ns == now.at_ns or (deadline.at_ns != never.at_ns and clockNs() >= deadline.at_ns);
    }

    pub fn remaining(deadline: Deadline) ?linux.timespec {
        if (deadline.at_ns == never.at_ns) return null;
        const left = deadline.at_ns -| clockNs();
        return .{ .sec = @intCast(left / std.time.ns_per_s), .nsec = @intCast(left % std.time.ns_per_s) };
    }
};

pub fn clockNs() u64 {
    var time: c.timespec = undefined;
    std.debug.assert(c.clock_gettime(.MONOTONIC, &time) == 0);
    return @intCast(time.sec * std.time.ns_per_s + time.nsec);
}

/// Starts a thread that takes no signals, which belong to the program's own threads.
pub fn spawn(comptime function: anytype, args: anytype) error{ThreadsExhausted}!std.Thread {
    var all: c.sigset_t = undefined;
    var before: c.sigset_t = undefined;
    _ = c.sigfillset(&all);
    _ = c.pthread_sigmask(c.SIG.SETMASK, &all, &before);
    defer _ = c.pthread_sigmask(c.SIG.SETMASK, &before, &all);
    // glibc takes the thread-local storage of every loaded library out of this.
    return std.Thread.spawn(.{ .stack_size = 1 << 20 }, function, args) catch error.ThreadsExhausted;
}

pub fn cpuCount() usize {
    return std.Thread.getCpuCount() catch 1;
}
