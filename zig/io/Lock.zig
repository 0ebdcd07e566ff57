//! Makes the processes that update one file take turns. The kernel frees it when its holder dies.

const std = @import("std");
const linux = std.os.linux;
const Output = @import("Output.zig");
const Lock = @This();

handle: ?i32 = null,

/// Waits for the lock, unless `cancelled` is set. Where the file system has no locks, or the
/// file cannot be made, it returns without one.
pub fn acquire(path: [:0]u8, cancelled: *const std.atomic.Value(bool)) Lock {
    var handle: i32 = undefined;
    if (Output.openWithFolders(path, .{ .ACCMODE = .RDWR, .CREAT = true, .CLOEXEC = true }, &handle) != .SUCCESS) return .{};
    while (linux.errno(linux.flock(handle, std.posix.LOCK.EX | std.posix.LOCK.NB)) == .AGAIN and !cancelled.load(.monotonic)) {
        _ = linux.nanosleep(&.{ .sec = 0, .nsec = 20 * std.time.ns_per_ms }, null);
    }
    return .{ .handle = handle };
}

pub fn release(lock: Lock) void {
    const handle = lock.handle orelse return;
    // A forked child shares the lock, so closing alone would not free it.
    _ = linux.flock(handle, std.posix.LOCK.UN);
    _ = linux.close(handle);
}
