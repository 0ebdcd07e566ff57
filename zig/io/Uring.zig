//! Reads on io_uring. The loop keeps no more of them in flight than the ring has room for.

const std = @import("std");
const linux = std.os.linux;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const Uring = @This();

ring: linux.IoUring,
depth: u32,
/// The thread whose kernel workers have been given room for `depth` blocked reads.
tuned_thread: ?std.Thread.Id = null,

/// On failure, `reason` says why io_uring cannot run here.
pub fn init(depth: u32, reason: *[]const u8) error{Unavailable}!Uring {
    var ring = linux.IoUring.init(@intCast(std.math.ceilPowerOfTwoAssert(u32, depth)), 0) catch |err| {
        reason.* = switch (err) {
            error.PermissionDenied => refusal("it is forbidden, by a seccomp profile such as Docker's default or by kernel.io_uring_disabled"),
            error.SystemOutdated => refusal("this kernel or sandbox does not provide it"),
            error.SystemResources => refusal("there is not enough lockable memory (ulimit -l)"),
            error.ProcessFdQuotaExceeded, error.SystemFdQuotaExceeded => refusal("too many files are open (ulimit -n)"),
            else => refusal("the kernel refused to set up a ring"),
        };
        return error.Unavailable;
    };
    errdefer ring.deinit();
    // Probing came with IORING_OP_READ. A filter may also allow set-up and refuse the other calls.
    reason.* = refusal("the kernel is older than Linux 5.6, or a seccomp profile forbids the use of a ring");
    const probe = ring.get_probe() catch return error.Unavailable;
    if (!probe.is_supported(.READ)) return error.Unavailable;
    if (linux.errno(linux.io_uring_enter(ring.fd, 0, 0, 0, null)) != .SUCCESS) return error.Unavailable;
    return .{ .ring = ring, .depth = depth };
}

fn refusal(comptime cause: []const u8) []const u8 {
    return "io_uring cannot run: " ++ cause ++ "; choose auto or threads for io";
}

pub fn deinit(uring: *Uring) void {
    uring.ring.deinit();
}

/// The read starts at the next `flush`.
pub fn start(uring: *Uring, request: *Request) void {
    const read = &request.operation.read;
    const entry = uring.ring.get_sqe() catch unreachable;
    const offset = read.offset + read.done_bytes;
    if (read.vectors.len > 0) entry.prep_readv(read.file.handle, read.restVectors(), offset) else entry.prep_read(read.file.handle, read.rest(), offset);
    entry.user_data = @intFromPtr(request);
}

/// Returns the reads that the kernel would not take, for the caller to perform another way.
pub fn flush(uring: *Uring) Queue(Request) {
    var refused: Queue(Request) = .{};
    const ring = &uring.ring;
    if (ring.sq_ready() == 0) return refused;
    const count = ring.flush_sq();
    _ = linux.io_uring_enter(ring.fd, count, 0, 0, null);
    if (uring.tuned_thread != std.Thread.getCurrentId()) uring.tune();

    const head = @atomicLoad(u32, ring.sq.head, .acquire);
    for (0..ring.sq.sqe_tail -% head) |i| {
        refused.push(@ptrFromInt(ring.sq.sqes[(head + i) & ring.sq.mask].user_data));
    }
    ring.sq.sqe_head = head;
    ring.sq.sqe_tail = head;
    @atomicStore(u32, ring.sq.tail, head, .release);
    return refused;
}

/// A read that blocks goes to a kernel worker, and by default there are four for each CPU. On
/// slow storage that would cap the reads in flight. Kernels before 5.15 refuse; that is no error.
fn tune(uring: *Uring) void {
    var limits = [2]u32{ uring.depth, 0 };
    _ = linux.io_uring_register(uring.ring.fd, .REGISTER_IOWQ_MAX_WORKERS, &limits, limits.len);
    uring.tuned_thread = std.Thread.getCurrentId();
}

pub fn collect(uring: *Uring, done: *Queue(Request)) void {
    const ring = &uring.ring;
    const count = ring.cq_ready();
    for (0..count) |i| {
        const completion = ring.cq.cqes[(ring.cq.head.* + i) & ring.cq.mask];
        const request: *Request = @ptrFromInt(completion.user_data);
        // The kernel cancels the reads of a thread that has exited; another can try again.
        request.errno = if (completion.err() == .CANCELED) .AGAIN else completion.err();
        request.operation.read.step_bytes = @max(completion.res, 0);
        done.push(request);
    }
    ring.cq_advance(count);
}
