//! Where paths lead: to the file system or, for a URL, to the host. These calls wait.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Output = @import("Output.zig");
const Remote = @import("Remote.zig");
const Request = @import("Request.zig");
const blocking = @import("blocking.zig");
const descriptors = @import("descriptors.zig");
const paths = @import("paths.zig");
const temporaries = @import("temporaries.zig");
const Storage = @This();

/// Without one, a URL is a path like any other.
remote: ?*Remote = null,

const Errno = Request.Errno;

/// Whether a failure that has a `problem` says anything of the file. Expired credentials, a server
/// that is down or a lack of descriptors do not, so no shard may be skipped for them.
pub fn concernsObject(errno: Errno) bool {
    return errno == .NOENT or errno == .STALE;
}

/// The same for a local file that cannot be opened. Any other errno tells of a failing disk or mount.
pub fn concernsFile(errno: Errno) bool {
    return switch (errno) {
        .NOENT, .NOTDIR, .ISDIR, .SPIPE, .NXIO, .LOOP, .NAMETOOLONG, .ACCES, .PERM => true,
        else => false,
    };
}

pub fn remoteFor(storage: Storage, path: []const u8) ?*Remote {
    return if (storage.remote != null and paths.isUrl(path)) storage.remote else null;
}

/// The cause and the way out, if an operation has failed on a URL or for want of a descriptor.
pub fn problem(storage: Storage, path: []const u8, errno: Errno) ?[]const u8 {
    if (storage.remoteFor(path)) |remote| return remote.problem(path, errno);
    return if (descriptors.areExhausted(errno)) descriptors.exhaustion else null;
}

/// As `blocking.statFile`. A store has no folders.
pub fn statFile(storage: Storage, path: [:0]const u8, stat: *Request.Stat) Errno {
    const remote = storage.remoteFor(path) orelse return blocking.statFile(path, stat);
    var ticket: Remote.Ticket = .{ .kind = .stat, .path = path };
    defer stat.* = ticket.stat;
    return remote.perform(&ticket);
}

/// The whole of a small file; null if it cannot be read.
pub fn readFile(storage: Storage, arena: Allocator, path: [:0]const u8) Allocator.Error!?[]u8 {
    var stat: Request.Stat = undefined;
    if (storage.statFile(path, &stat) != .SUCCESS) return null;
    return storage.readStart(path, try arena.alloc(u8, stat.bytes));
}

/// As much of a file's start as it has and `buffer` holds; null if it cannot be read.
pub fn readStart(storage: Storage, path: [:0]const u8, buffer: []u8) ?[]u8 {
    const remote = storage.remoteFor(path) orelse return blocking.readStart(path, buffer);
    var ticket: Remote.Ticket = .{ .kind = .read, .path = path, .buffer = buffer };
    return if (remote.perform(&ticket) == .SUCCESS) buffer[0..ticket.done_bytes] else null;
}

/// Replaces a file atomically.
pub fn publish(storage: Storage, path: [:0]const u8, bytes: []const u8) Errno {
    var local: Request.Publish = .{ .path = path, .pieces = &.{bytes} };
    var ticket: Remote.Ticket = .{ .kind = .put, .path = path, .pieces = local.pieces };
    return if (storage.remoteFor(path)) |remote| remote.perform(&ticket) else Output.publish(&local);
}

/// Where to write a file that is to be committed to `folder`, which ends in a slash or is empty.
pub fn scratchFolder(storage: Storage, arena: Allocator, folder: []const u8) Allocator.Error![]const u8 {
    if (storage.remoteFor(folder) == null) return folder;
    const given = std.mem.span(std.c.getenv("TMPDIR") orelse "");
    return std.mem.concat(arena, u8, &.{ if (given.len > 0) given else "/tmp", "/" });
}

pub fn commit(storage: Storage, output: *Output, path: [:0]const u8) Errno {
    const remote = storage.remoteFor(path) orelse return output.commit(path, null);
    defer output.discard();
    var buffer: Output.LinkBuffer = undefined;
    var ticket: Remote.Ticket = .{ .kind = .upload, .path = path, .pieces = &.{output.currentPath(&buffer)} };
    return remote.perform(&ticket);
}

pub fn remove(storage: Storage, path: [:0]const u8) void {
    var ticket: Remote.Ticket = .{ .kind = .remove, .path = path };
    if (storage.remoteFor(path)) |remote| _ = remote.perform(&ticket) else blocking.remove(path);
}

/// Removes the temporary files that killed writers have left in a folder. A store has none.
pub fn sweep(storage: Storage, folder: []const u8) void {
    if (storage.remoteFor(folder) == null) temporaries.sweep(folder);
}

/// Appends the names in a folder. For a URL they are those of all objects below it, relative to it,
/// and EOPNOTSUPP says that the server cannot list.
pub fn list(storage: Storage, arena: Allocator, folder: []const u8, names: *std.ArrayList([]const u8)) Allocator.Error!Errno {
    if (storage.remoteFor(folder)) |remote| {
        var ticket: Remote.Ticket = .{ .kind = .list, .path = folder };
        const errno = remote.perform(&ticket);
        defer remote.gpa.free(ticket.names);
        var each = std.mem.tokenizeScalar(u8, try arena.dupe(u8, ticket.names), 0);
        while (each.next()) |name| try names.append(arena, name);
        return errno;
    }
    const listing = try arena.create(blocking.Listing);
    listing.* = .init(try arena.dupeSentinel(u8, folder, 0));
    defer listing.deinit();
    while (listing.next()) |entry| try names.append(arena, try arena.dupe(u8, entry.name));
    return listing.errno;
}
