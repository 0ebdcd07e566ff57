//! The event loop: requests go in, and their callbacks run as they complete.
//!
//! It hides a full queue, short reads, EAGAIN and EINTR from its callers. Reads go to io_uring
//! where there is one. Opening, stat and publishing always go to the pool: each is a chain of
//! calls that io_uring would hand to a kernel worker one by one. Whatever concerns a URL goes to
//! its `Remote`.
//!
//! One thread at a time may use a loop, and it does not survive a fork.

const std = @import("std");
const linux = std.os.linux;
const CachedObject = @import("CachedObject.zig");
const Pool = @import("Pool.zig");
const Queue = @import("queue.zig").Queue;
const Remote = @import("Remote.zig");
const Request = @import("Request.zig");
const Simulator = @import("Simulator.zig");
const Uring = @import("Uring.zig");
const blocking = @import("blocking.zig");
const descriptors = @import("descriptors.zig");
const interrupt = @import("interrupt.zig");
const sync = @import("sync.zig");
const Loop = @This();

gpa: std.mem.Allocator,
depth: u32,
pool: Pool,
uring: ?Uring = null,
simulator: ?*Simulator,
/// Those that may have requests of this loop. They must outlive it.
remotes: std.array_hash_map.Auto(*Remote, void) = .empty,
/// Started and not yet called back; at most `depth`.
active_count: u32 = 0,
/// Submitted and not yet called back.
pending_count: usize = 0,
parked: Queue(Request) = .{},
parked_urgent: Queue(Request) = .{},
done: Queue(Request) = .{},
/// The reads that start together share its open files.
cached: CachedObject.Reader = .{ .may_wait = false },

pub const Backend = enum { auto, uring, threads };

pub const depth_max = 4096;

pub const Options = struct {
    backend: Backend = .auto,
    /// The most requests in flight.
    depth: u32 = 128,
    /// Takes the place of real storage.
    simulator: ?*Simulator = null,
};

pub const InitError = error{ OutOfMemory, Unavailable };

/// On `error.Unavailable`, `reason` says why, and what to do. Once a loop has been used it
/// must not move.
pub fn init(gpa: std.mem.Allocator, options: Options, reason: *[]const u8) InitError!Loop {
    std.debug.assert(options.depth >= 1 and options.depth <= depth_max);
    _ = descriptors.makeRoom(2, descriptors.countMax());
    reason.* = descriptors.exhaustion;
    const bell = while (true) {
        const result = linux.eventfd(0, linux.EFD.CLOEXEC | linux.EFD.NONBLOCK);
        if (linux.errno(result) == .SUCCESS) break result;
        if (!descriptors.closeOldest()) return error.Unavailable;
    };
    errdefer _ = linux.close(@intCast(bell));
    const loop: Loop = .{
        .gpa = gpa,
        .depth = options.depth,
        .simulator = options.simulator,
        .pool = .{ .bell = @intCast(bell), .thread_count_max = options.depth },
        .uring = if (options.simulator != null) null else switch (options.backend) {
            // A ring takes a descriptor, and where those are short, files need them more.
            .auto => if (2 * descriptors.spareCount() < descriptors.countMax()) null else Uring.init(options.depth, reason) catch null,
            .uring => try Uring.init(options.depth, reason),
            .threads => null,
        },
    };
    descriptors.hold(loop.descriptorCount());
    return loop;
}

fn descriptorCount(loop: *const Loop) usize {
    return if (loop.uring == null) 1 else 2;
}

pub fn deinit(loop: *Loop) void {
    std.debug.assert(loop.pending_count == 0);
    loop.cached.close();
    descriptors.release(loop.descriptorCount());
    if (loop.uring) |*uring| uring.deinit();
    loop.pool.deinit();
    loop.remotes.deinit(loop.gpa);
}

pub fn backend(loop: *const Loop) Backend {
    return if (loop.uring != null) .uring else .threads;
}

pub const Priority = enum { normal, urgent };

/// The request starts in the next `poll`, or later if the queue is full.
pub fn submit(loop: *Loop, request: *Request, priority: Priority) void {
    loop.pending_count += 1;
    (if (priority == .urgent) &loop.parked_urgent else &loop.parked).push(request);
}

pub fn close(loop: *Loop, file: Request.File) void {
    descriptors.close(file, loop.simulator);
}

/// Ends a `poll` that is waiting, or else the next one. May be called from any thread.
pub fn wake(loop: *const Loop) void {
    loop.pool.ring();
}

/// Starts what it can and runs the callbacks of what is complete. If nothing is, it waits for a
/// completion, `wake` or the deadline. Returns whether anything happened.
pub fn poll(loop: *Loop, deadline: sync.Deadline) bool {
    while (loop.active_count < loop.depth) {
        const request = loop.parked_urgent.pop() orelse loop.parked.pop() orelse break;
        loop.active_count += 1;
        loop.start(request);
    }
    loop.cached.close();
    loop.collect(false);
    if (loop.done.isEmpty() and !deadline.hasPassed()) {
        if (loop.simulator == null or loop.active_count == 0) loop.sleep(deadline);
        loop.collect(true);
    }

    // Callbacks run only after collecting, so the requests that they submit cannot recurse.
    var done = loop.done.take();
    const progressed = !done.isEmpty();
    while (done.pop()) |request| {
        if (request.operation == .read and loop.needsAnotherAttempt(request)) {
            // Asking the ring again at once could spin for as long as the cause lasts. A thread waits.
            const is_refused = request.errno == .AGAIN and loop.uring != null and request.operation.read.file.remote == null;
            if (is_refused) loop.pool.start(request) else loop.start(request);
            continue;
        }
        loop.active_count -= 1;
        loop.pending_count -= 1;
        request.callback(request);
    }
    return progressed;
}

/// As `poll`, for a caller that calls it until its requests are complete. If the host interrupts,
/// those that are remote fail with ECANCELED.
pub fn wait(loop: *Loop) void {
    _ = loop.poll(interrupt.deadline());
    if (loop.remotes.count() == 0 or !interrupt.isAsked()) return;
    for (loop.remotes.keys()) |remote| remote.cancel(&loop.pool);
}

/// Fails what has not started, or is remote, with ECANCELED, and waits for the rest.
pub fn drain(loop: *Loop) void {
    while (loop.pending_count > 0) {
        while (loop.parked_urgent.pop() orelse loop.parked.pop()) |request| {
            if (request.operation == .publish) request.operation.publish.release();
            request.errno = .CANCELED;
            loop.pending_count -= 1;
            request.callback(request);
        }
        for (loop.remotes.keys()) |remote| remote.cancel(&loop.pool);
        if (loop.pending_count > 0) _ = loop.poll(.never);
    }
}

fn start(loop: *Loop, request: *Request) void {
    if (loop.simulator) |simulator| return simulator.start(request);
    if (if (request.operation == .read) request.operation.read.file.remote else request.remote) |remote| {
        // Failing this, `drain` waits for the request instead of cancelling it.
        loop.remotes.put(loop.gpa, remote, {}) catch {};
        return if (remote.readCached(request, &loop.cached)) loop.done.push(request) else remote.start(request, &loop.pool);
    }
    if (request.operation == .read) {
        // An empty slice may point anywhere, and the kernel checks the pointer all the same.
        if (request.operation.read.buffer.len == 0) return loop.done.push(request);
        if (loop.uring) |*uring| return uring.start(request);
        // Cached bytes arrive sooner than another thread would wake.
        if (request.operation.read.file.can_try) {
            request.errno = blocking.read(&request.operation.read, linux.RWF.NOWAIT);
            // Linux 5.9 and 5.10 give no bytes where they mean EAGAIN.
            if (request.operation.read.step_bytes > 0) return loop.done.push(request);
        }
    }
    loop.pool.start(request);
}

fn collect(loop: *Loop, has_waited: bool) void {
    if (loop.simulator) |simulator| return simulator.collect(has_waited, &loop.done);
    if (loop.uring) |*uring| {
        var refused = uring.flush();
        while (refused.pop()) |request| loop.pool.start(request);
        uring.collect(&loop.done);
    }
    var done = loop.pool.collect();
    while (done.pop()) |request| loop.done.push(request);
}

fn sleep(loop: *Loop, deadline: sync.Deadline) void {
    var watched = [_]linux.pollfd{
        .{ .fd = loop.pool.bell, .events = linux.POLL.IN, .revents = 0 },
        .{ .fd = if (loop.uring) |*uring| uring.ring.fd else -1, .events = linux.POLL.IN, .revents = 0 },
    };
    var timeout = deadline.remaining();
    _ = linux.ppoll(&watched, watched.len, if (timeout) |*present| present else null, null);
    if (watched[0].revents != 0) loop.pool.silence();
}

fn needsAnotherAttempt(loop: *Loop, request: *Request) bool {
    const read = &request.operation.read;
    switch (request.errno) {
        .SUCCESS => {
            read.advance();
            return read.step_bytes > 0 and read.done_bytes < read.wanted_bytes;
        },
        .AGAIN, .INTR => return true,
        .INVAL => {
            // The file system wants more alignment than a page, or a short read has broken it.
            defer read.file.direct = false;
            return read.file.direct and loop.simulator == null and blocking.setDirect(read.file, false);
        },
        else => return false,
    }
}
