//! Lets the host end a wait for a server, as after Ctrl-C.
//!
//! Only the process's first thread is asked about, since only there can Python handle a signal.

const std = @import("std");
const c = std.c;
const linux = std.os.linux;
const sync = @import("sync.zig");

/// As `ultar_set_interrupt_check` in ultar.h describes it.
pub var check: std.atomic.Value(?*const fn () callconv(.c) bool) = .init(null);

const interval_ms = 50;

/// The first thread's own.
var next_check: sync.Deadline = .now;

extern "c" fn pthread_mutex_timedlock(*c.pthread_mutex_t, *const c.timespec) c.E;

/// When a wait should pause for `isAsked`.
pub fn deadline() sync.Deadline {
    return if (check.load(.monotonic) == null) .never else .after(interval_ms);
}

/// It may run any of the host's code, so the caller must hold no mutex of a remote.
pub fn isAsked() bool {
    const ask = check.load(.monotonic) orelse return false;
    if (linux.gettid() != linux.getpid() or !next_check.hasPassed()) return false;
    const is_asked = ask();
    next_check = if (is_asked) .now else .after(interval_ms);
    return is_asked;
}

/// For a mutex whose holder may be waiting for a server.
pub fn lock(mutex: *sync.Mutex) error{Stopped}!void {
    if (c.pthread_mutex_trylock(&mutex.inner) == .SUCCESS) return;
    while (true) {
        var until: c.timespec = undefined;
        std.debug.assert(c.clock_gettime(.REALTIME, &until) == 0);
        const ns = until.nsec + interval_ms * std.time.ns_per_ms;
        until = .{ .sec = until.sec + @divTrunc(ns, std.time.ns_per_s), .nsec = @rem(ns, std.time.ns_per_s) };
        if (pthread_mutex_timedlock(&mutex.inner, &until) == .SUCCESS) return;
        if (isAsked()) return error.Stopped;
    }
}
