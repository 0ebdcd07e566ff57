//! What kind of file system a file lies on, and what that kind cannot do.

const std = @import("std");
const linux = std.os.linux;
const Request = @import("Request.zig");

pub const Kind = enum(u2) { other = 1, nfs, fuse };

/// Asking takes a round trip, so the answer is kept: a device's number, above two bits of kind.
var known: [16]std.atomic.Value(u64) = @splat(.init(0));

/// A hash of the folder that was last found to allow renaming.
var renaming_folder: std.atomic.Value(u64) = .init(0);

pub fn kindOf(file: Request.File) Kind {
    const entry = &known[std.hash.int(file.stat.device) % known.len];
    const kept = entry.load(.monotonic);
    if (kept != 0 and kept >> 2 == file.stat.device) return @fromBackingInt(@truncate(kept));
    const kind = ask(.fstatfs, @intCast(file.handle)) orelse return .other;
    entry.store(file.stat.device << 2 | @backingInt(kind), .monotonic);
    return kind;
}

/// Mountpoint for S3 cannot rename and, by default, cannot remove either. Trying it on one empty
/// file with a fixed name leaves at most that, and not a temporary for each index.
pub fn canRename(folder: []const u8) bool {
    const hash = std.hash.Wyhash.hash(0, folder);
    if (renaming_folder.load(.monotonic) == hash) return true;
    var buffers: [2][linux.PATH_MAX]u8 = undefined;
    const itself = std.mem.printSentinel(&buffers[0], "{s}.", .{folder}, 0) catch return true;
    if ((ask(.statfs, @intFromPtr(itself.ptr)) orelse return true) == .fuse) {
        const from = std.mem.printSentinel(&buffers[0], "{s}.ultar.probe", .{folder}, 0) catch return true;
        const to = std.mem.printSentinel(&buffers[1], "{s}.ultar.probed", .{folder}, 0) catch return true;
        // Others may be trying it too, and take the file away.
        for (0..16) |_| {
            const handle = linux.openat(linux.AT.FDCWD, from, .{ .ACCMODE = .WRONLY, .CREAT = true, .EXCL = true, .CLOEXEC = true }, 0o666);
            if (linux.errno(handle) == .SUCCESS) _ = linux.close(@intCast(handle));
            const errno = linux.errno(linux.renameat(linux.AT.FDCWD, from, linux.AT.FDCWD, to));
            _ = linux.unlinkat(linux.AT.FDCWD, if (errno == .SUCCESS) to else from, 0);
            if (errno == .NOSYS or errno == .OPNOTSUPP) return false;
            if (errno != .NOENT) break;
        }
    }
    renaming_folder.store(hash, .monotonic);
    return true;
}

fn ask(call: linux.SYS, argument: usize) ?Kind {
    // `struct statfs` starts with the type, on every 64-bit architecture that we build for.
    var statfs: [32]u64 = undefined;
    if (linux.errno(linux.syscall2(call, argument, @intFromPtr(&statfs))) != .SUCCESS) return null;
    return switch (statfs[0]) {
        0x6969 => .nfs,
        0x65735546 => .fuse,
        else => .other,
    };
}
