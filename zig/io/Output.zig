//! A file that is being written. It appears under its name only once it is whole and on the disk.

const std = @import("std");
const linux = std.os.linux;
const Request = @import("Request.zig");
const blocking = @import("blocking.zig");
const mounts = @import("mounts.zig");
const paths = @import("paths.zig");
const temporaries = @import("temporaries.zig");
const Output = @This();

/// Null once it has been committed or discarded.
handle: ?i32 = null,
temporary: [linux.PATH_MAX]u8 = undefined,
/// Where it can, it has no name until it is committed, so that a killed process leaves nothing.
has_name: bool = false,

const Errno = Request.Errno;
const here = linux.AT.FDCWD;
const origin_attribute = "user.ultar.origin";

/// `folder` is empty or ends in a slash, and is made if need be. ENOSYS says that it cannot rename.
pub fn create(output: *Output, folder: []const u8) Errno {
    while (true) {
        const path = temporaries.newPath(&output.temporary, folder) orelse return .NAMETOOLONG;
        const nameless = openNameless(path, folder.len);
        var handle: i32 = nameless orelse -1;
        if (nameless == null) {
            if (!mounts.canRename(folder)) return .NOSYS;
            const errno = openWithFolders(path, .{ .ACCMODE = .RDWR, .CREAT = true, .EXCL = true, .CLOEXEC = true }, &handle);
            if (errno != .SUCCESS) return errno;
        }
        temporaries.hold(handle);
        output.handle = handle;
        output.has_name = nameless == null;
        // A sweep may have come between the file and its lock.
        var stat: Request.Stat = undefined;
        if (nameless != null or blocking.statFile(path, &stat) != .NOENT) return .SUCCESS;
        output.discard();
    }
}

/// Giving it a name later takes /proc.
fn openNameless(path: [:0]u8, folder_bytes: usize) ?i32 {
    if (std.c.access("/proc/self/fd", std.c.F_OK) != 0) return null;
    const after_dot = path[folder_bytes + 1];
    path[folder_bytes + 1] = 0;
    defer path[folder_bytes + 1] = after_dot;
    const result = linux.openat(here, path, .{ .ACCMODE = .RDWR, .TMPFILE = true, .DIRECTORY = true, .CLOEXEC = true }, 0o666);
    return if (linux.errno(result) == .SUCCESS) @intCast(result) else null;
}

pub fn write(output: *const Output, bytes: []const u8, offset: u64) Errno {
    var done_bytes: usize = 0;
    while (done_bytes < bytes.len) {
        const result = linux.pwrite(output.handle.?, bytes.ptr + done_bytes, bytes.len - done_bytes, @intCast(offset + done_bytes));
        switch (linux.errno(result)) {
            .SUCCESS => done_bytes += result,
            .INTR => {},
            else => |errno| return errno,
        }
    }
    return .SUCCESS;
}

/// Reads back what has been written.
pub fn read(output: *const Output, buffer: []u8, offset: u64) Errno {
    const file: Request.File = .{ .handle = output.handle.?, .stat = undefined };
    var operation: Request.Read = .{ .file = file, .offset = offset, .buffer = buffer, .wanted_bytes = buffer.len };
    const errno = blocking.readAll(&operation);
    return if (errno == .SUCCESS and operation.done_bytes < buffer.len) .IO else errno;
}

/// Has the disk start on bytes that will be read back soon.
pub fn startRead(output: *const Output, offset: u64, bytes: u64) void {
    _ = linux.fadvise(output.handle.?, @intCast(offset), @intCast(bytes), linux.POSIX_FADV.WILLNEED);
}

/// Has the disk start on these bytes, so that `commit` need not wait for them all.
pub fn startFlush(output: *const Output, offset: u64, bytes: u64) void {
    const start_writing = 2;
    _ = linux.syscall4(.sync_file_range, @intCast(output.handle.?), offset, bytes, start_writing);
}

/// `stamp_ns` replaces the nanoseconds of the file's mtime. A failure discards the file.
pub fn commit(output: *Output, path: [*:0]const u8, stamp_ns: ?u32) Errno {
    const handle = output.handle.?;
    var errno = linux.errno(linux.fsync(handle));
    if (stamp_ns) |nanoseconds| {
        var now: linux.timespec = undefined;
        _ = linux.clock_gettime(.REALTIME, &now);
        // A file without its stamp is merely written again next time.
        _ = linux.utimensat(handle, null, &.{ now, .{ .sec = now.sec, .nsec = nanoseconds } }, 0);
    }
    if (errno == .SUCCESS and !output.has_name) {
        var buffer: LinkBuffer = undefined;
        errno = linux.errno(linux.linkat(here, output.currentPath(&buffer), here, output.temporaryPath(), linux.AT.SYMLINK_FOLLOW));
    }
    // NFS may report a failed write only at a close. Closing a copy keeps the lock.
    const copy = linux.fcntl(handle, linux.F.DUPFD_CLOEXEC, 0);
    const closed: Errno = if (linux.errno(copy) == .SUCCESS) linux.errno(linux.close(@intCast(copy))) else .SUCCESS;
    if (errno == .SUCCESS) errno = closed;
    output.handle = null;
    defer _ = linux.close(handle);
    if (errno == .SUCCESS) errno = linux.errno(linux.renameat(here, output.temporaryPath(), here, path));
    if (errno != .SUCCESS) blocking.remove(output.temporaryPath());
    return errno;
}

/// Does nothing after `commit`, or if `create` has not succeeded.
pub fn discard(output: *Output) void {
    _ = linux.close(output.handle orelse return);
    output.handle = null;
    if (output.has_name) blocking.remove(output.temporaryPath());
}

pub const LinkBuffer = [32]u8;

/// A path by which this process can open the file before it is committed.
pub fn currentPath(output: *const Output, buffer: *LinkBuffer) [:0]const u8 {
    if (output.has_name) return std.mem.span(output.temporaryPath());
    return std.mem.printSentinel(buffer, "/proc/self/fd/{d}", .{output.handle.?}, 0) catch unreachable;
}

fn temporaryPath(output: *const Output) [*:0]const u8 {
    return @ptrCast(&output.temporary);
}

pub fn publish(operation: *Request.Publish) Errno {
    defer operation.release();
    var output: Output = .{};
    defer output.discard();
    var errno = output.create(paths.folderOf(std.mem.span(operation.path)));
    var offset: u64 = 0;
    for (operation.pieces) |piece| {
        if (errno == .SUCCESS) errno = output.write(piece, offset);
        offset += piece.len;
    }
    if (errno != .SUCCESS) return errno;
    operation.release();
    if (operation.origin) |origin| _ = linux.fsetxattr(output.handle.?, origin_attribute, origin.ptr, origin.len, 0);
    return output.commit(operation.path, operation.stamp_ns);
}

/// What `publish` has noted of a file, if anything.
pub fn originOf(file: Request.File, buffer: []u8) ?[:0]const u8 {
    const length = linux.fgetxattr(file.handle, origin_attribute, buffer.ptr, buffer.len - 1);
    if (linux.errno(length) != .SUCCESS) return null;
    buffer[length] = 0;
    return std.mem.span(@as([*:0]const u8, @ptrCast(buffer.ptr)));
}

/// Creates a file, and first the folders that lead to it if they are missing.
pub fn openWithFolders(path: [:0]u8, flags: linux.O, handle: *i32) Errno {
    var result = linux.openat(here, path, flags, 0o666);
    if (linux.errno(result) == .NOENT) {
        const errno = makeFolders(path);
        if (errno != .SUCCESS) return errno;
        result = linux.openat(here, path, flags, 0o666);
    }
    if (linux.errno(result) == .SUCCESS) handle.* = @intCast(result);
    return linux.errno(result);
}

fn makeFolders(path: [:0]u8) Errno {
    for (path[1..]) |*byte| {
        if (byte.* != '/') continue;
        byte.* = 0;
        defer byte.* = '/';
        const errno = linux.errno(linux.mkdirat(here, path, 0o777));
        var stat: Request.Stat = undefined;
        if (errno != .SUCCESS and blocking.statFile(path, &stat) != .ISDIR) return errno;
    }
    return .SUCCESS;
}
