//! Why a row cannot be given: a kind for programs, and a message for people.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const Failure = @This();

kind: Kind,
/// Names the file, the place, the cause and the way out.
message: []const u8,

pub const Kind = enum { out_of_memory, invalid, unavailable, damaged_shard, damaged_index, stale_index };

pub const out_of_memory: Failure = .{ .kind = .out_of_memory, .message = "out of memory; lower the byte budget" };

/// The message starts with `path`.
pub fn init(gpa: std.mem.Allocator, kind: Kind, path: []const u8, comptime format: []const u8, args: anytype) Failure {
    const message = gpa.print("{f}: " ++ format, .{tar.printable(path)} ++ args) catch return out_of_memory;
    return .{ .kind = kind, .message = message };
}

pub fn deinit(failure: Failure, gpa: std.mem.Allocator) void {
    if (failure.kind != .out_of_memory) gpa.free(failure.message);
}

pub fn clone(failure: Failure, gpa: std.mem.Allocator) Failure {
    if (failure.kind == .out_of_memory) return failure;
    return .{ .kind = failure.kind, .message = gpa.dupe(u8, failure.message) catch return out_of_memory };
}

pub fn damagedIndex(gpa: std.mem.Allocator, path: []const u8, comptime format: []const u8, args: anytype) Failure {
    return init(gpa, .damaged_index, path, format ++ "; rebuild it with `ultar-index --force` on its shard", args);
}

pub fn damagedPack(gpa: std.mem.Allocator, path: []const u8, offset: u64) Failure {
    return init(gpa, .damaged_shard, path, "the chunk at byte {d} is damaged or cut short; restore the pack from a copy, " ++
        "or push the version to a new store", .{offset});
}

pub fn stale(gpa: std.mem.Allocator, path: []const u8, comptime format: []const u8, args: anytype) Failure {
    return init(gpa, .stale_index, path, "the shard has changed since it was indexed: " ++ format ++
        "; run `ultar-index --force` on it, and open it again", args);
}

pub fn resized(gpa: std.mem.Allocator, path: []const u8, bytes: struct { before: u64, now: u64 }) Failure {
    return stale(gpa, path, "it had {d} bytes and now has {d}", .{ bytes.before, bytes.now });
}

pub fn appended(gpa: std.mem.Allocator, path: []const u8, end_marker_offset: u64) Failure {
    return stale(gpa, path, "it no longer ends at byte {d}", .{end_marker_offset});
}

/// `kind` is the one for a failure that lies with the object itself.
pub fn ofRemote(gpa: std.mem.Allocator, kind: Kind, path: []const u8, errno: io.Errno, problem: []const u8) Failure {
    return init(gpa, if (errno == .STALE) .stale_index else if (io.Storage.concernsObject(errno)) kind else .unavailable, path, "{s}", .{problem});
}

/// For a read of a shard or an index that has ended with an error.
pub fn unreadable(gpa: std.mem.Allocator, kind: Kind, read: *const io.Files.Read) Failure {
    const path = std.mem.span(read.path);
    const cause = io.describe(read.errno);
    if (read.errno == .NOMEM) return out_of_memory;
    if (read.storage.problem(path, read.errno)) |problem| return ofRemote(gpa, kind, path, read.errno, problem);
    if (read.errno == .STALE) return init(gpa, .stale_index, path, "it was replaced while it was being read; open it again", .{});
    if (read.stat == null) return init(gpa, kind, path, "cannot be opened: {s}; check the path and its permissions", .{cause});
    return init(gpa, kind, path, "cannot be read at byte {d}: {s}; check the storage and try again", .{ read.offset + read.done_bytes, cause });
}
