//! Temporary files are named `.ultar-HOST-ID.tmp`, and locked by their writer, so that a later run
//! can tell those of the dead. Python's `_temporaries.py` keeps to the same rule.

const std = @import("std");
const linux = std.os.linux;
const Request = @import("Request.zig");
const blocking = @import("blocking.zig");
const sync = @import("sync.zig");

const prefix = ".ultar-";
const suffix = ".tmp";
const name_bytes = prefix.len + 8 + 1 + 16 + suffix.len;

/// Some mounts keep each host's locks to itself, so another host's file must also be this old.
const foreign_idle_ns = std.time.ns_per_hour;

var known_host: std.atomic.Value(u32) = .init(0);

/// `folder` is empty or ends in a slash.
pub fn newPath(buffer: []u8, folder: []const u8) ?[:0]u8 {
    // Machines that share the folder may also share process ids.
    var salt = sync.clockNs();
    _ = linux.getrandom(std.mem.asBytes(&salt), @sizeOf(u64), 0);
    return std.mem.printSentinel(buffer, "{s}" ++ prefix ++ "{x:0>8}-{x:0>16}" ++ suffix, .{ folder, host(), salt }, 0) catch null;
}

/// Where there are no locks, nobody can take the file for abandoned either.
pub fn hold(handle: i32) void {
    _ = linux.flock(handle, std.posix.LOCK.EX);
}

/// Removes what dead writers have left in a folder, which is empty or ends in a slash.
pub fn sweep(folder: []const u8) void {
    var buffer: [linux.PATH_MAX]u8 = undefined;
    var listing: blocking.Listing = .init(std.mem.printSentinel(&buffer, "{s}.", .{folder}, 0) catch return);
    defer listing.deinit();
    while (listing.next()) |entry| {
        const name = entry.name;
        if (name.len != name_bytes or !std.mem.startsWith(u8, name, prefix) or !std.mem.endsWith(u8, name, suffix) or entry.kind == .link) continue;
        const writers_host = std.fmt.parseUnsigned(u32, name[prefix.len..][0..8], 16) catch continue;
        const path = std.mem.printSentinel(&buffer, "{s}{s}", .{ folder, name }, 0) catch continue;
        var file: Request.File = undefined;
        if (blocking.open(path, .keep, &file) != .SUCCESS) continue;
        defer blocking.close(file);
        // NFS gives an exclusive lock only to those who may write.
        if (linux.errno(linux.flock(file.handle, std.posix.LOCK.SH | std.posix.LOCK.NB)) != .SUCCESS) continue;
        var now: linux.timespec = undefined;
        _ = linux.clock_gettime(.REALTIME, &now);
        if (writers_host == host() or @as(i128, now.sec) * std.time.ns_per_s - file.stat.mtime_ns > foreign_idle_ns) blocking.remove(path);
    }
}

/// The same for processes under one kernel, which see each other's locks on any mount.
fn host() u32 {
    if (known_host.load(.monotonic) == 0) {
        var buffer: [64]u8 = undefined;
        var random: u32 = @truncate(sync.clockNs());
        _ = linux.getrandom(std.mem.asBytes(&random), @sizeOf(u32), 0);
        const boot = blocking.readStart("/proc/sys/kernel/random/boot_id", &buffer);
        known_host.store(if (boot) |id| std.hash.Crc32.hash(id) else random, .monotonic);
    }
    return known_host.load(.monotonic);
}
