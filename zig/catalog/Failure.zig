//! Why a row cannot be given: its kind, and the file, the place, the cause and the way out.

const std = @import("std");
const io = @import("io");
const Problem = @import("Problem.zig");
const Failure = @This();

kind: Kind,
/// An encoded `Problem`.
text: []const u8,

pub const Kind = enum { out_of_memory, invalid, unavailable, damaged_shard, damaged_index, stale_index };

pub const out_of_memory: Failure = .{ .kind = .out_of_memory, .text = "out of memory; lower the byte budget" };

/// `format` is the cause, "; " and the remedy.
pub fn init(gpa: std.mem.Allocator, kind: Kind, path: []const u8, comptime format: []const u8, args: anytype) Failure {
    return at(gpa, kind, .{ .path = path }, format, args);
}

pub fn at(gpa: std.mem.Allocator, kind: Kind, place: Problem.Place, comptime format: []const u8, args: anytype) Failure {
    return .{ .kind = kind, .text = Problem.encode(gpa, place, format, args) catch return out_of_memory };
}

pub fn deinit(failure: Failure, gpa: std.mem.Allocator) void {
    if (failure.kind != .out_of_memory) gpa.free(failure.text);
}

pub fn clone(failure: Failure, gpa: std.mem.Allocator) Failure {
    if (failure.kind == .out_of_memory) return failure;
    return .{ .kind = failure.kind, .text = gpa.dupe(u8, failure.text) catch return out_of_memory };
}

pub fn message(failure: Failure) []const u8 {
    return Problem.decode(failure.text).message;
}

pub fn damagedIndex(gpa: std.mem.Allocator, path: []const u8, comptime format: []const u8, args: anytype) Failure {
    return init(gpa, .damaged_index, path, format ++ "; rebuild it with `ultar-index --force` on its shard", args);
}

pub fn damagedPack(gpa: std.mem.Allocator, path: []const u8, offset: u64) Failure {
    return at(gpa, .damaged_shard, .{ .path = path, .offset = offset }, "the chunk at byte {d} is damaged or cut short; restore the pack from a copy, " ++
        "or push the version to a new store", .{offset});
}

pub fn stale(gpa: std.mem.Allocator, place: Problem.Place, comptime format: []const u8, args: anytype) Failure {
    return at(gpa, .stale_index, place, "the shard has changed since it was indexed: " ++ format ++
        "; run `ultar-index --force` on it, and open it again", args);
}

pub fn resized(gpa: std.mem.Allocator, path: []const u8, bytes: struct { before: u64, now: u64 }) Failure {
    return stale(gpa, .{ .path = path }, "it had {d} bytes and now has {d}", .{ bytes.before, bytes.now });
}

pub fn appended(gpa: std.mem.Allocator, path: []const u8, end_marker_offset: u64) Failure {
    return stale(gpa, .{ .path = path, .offset = end_marker_offset }, "it no longer ends at byte {d}", .{end_marker_offset});
}

/// `kind` is the one for a failure that lies with the object itself.
pub fn ofRemote(gpa: std.mem.Allocator, kind: Kind, path: []const u8, errno: io.Errno, problem: []const u8) Failure {
    const own = if (errno == .STALE) .stale_index else if (io.Storage.concernsObject(errno)) kind else .unavailable;
    return at(gpa, own, .{ .path = path, .errno = errno }, "{s}", .{problem});
}

/// For a read of a shard or an index that has ended with an error.
pub fn unreadable(gpa: std.mem.Allocator, kind: Kind, read: *const io.Files.Read) Failure {
    var place: Problem.Place = .{ .path = std.mem.span(read.path), .errno = read.errno };
    const cause = io.describe(read.errno);
    if (read.errno == .NOMEM) return out_of_memory;
    if (read.storage.problem(place.path, read.errno)) |problem| return ofRemote(gpa, kind, place.path, read.errno, problem);
    if (read.errno == .STALE) return at(gpa, .stale_index, place, "it was replaced while it was being read; open it again", .{});
    if (read.stat == null and io.Storage.concernsFile(read.errno)) return at(gpa, kind, place, "cannot be opened: {s}; check the path and its permissions", .{cause});
    if (read.stat == null) return at(gpa, .unavailable, place, "cannot be opened: {s}; check the storage and try again", .{cause});
    place.offset = read.offset + read.done_bytes;
    return at(gpa, .unavailable, place, "cannot be read at byte {d}: {s}; check the storage and try again", .{ place.offset.?, cause });
}
