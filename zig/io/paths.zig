//! Paths as every part of Ultar orders and anchors them.

const std = @import("std");

/// By bytes, so that every machine agrees whatever its locale.
pub fn sort(comptime Path: type, paths: []Path) void {
    std.mem.sortUnstable(Path, paths, {}, struct {
        fn isBefore(_: void, a: Path, b: Path) bool {
            return std.mem.lessThan(u8, a, b);
        }
    }.isBefore);
}

/// `path` from the root, which the caller frees. Any `..` stays, as it may follow a link.
pub fn anchored(gpa: std.mem.Allocator, path: []const u8) error{OutOfMemory}![:0]u8 {
    var buffer: [std.os.linux.PATH_MAX]u8 = undefined;
    // If the working folder has been deleted, no relative path opens anyway.
    if (std.mem.startsWith(u8, path, "/") or std.c.getcwd(&buffer, buffer.len) == null) return gpa.dupeSentinel(u8, path, 0);
    const folder = std.mem.trimEnd(u8, std.mem.sliceTo(&buffer, 0), "/");
    return std.mem.concatWithSentinel(gpa, u8, &.{ folder, "/", std.mem.cutPrefix(u8, path, "./") orelse path }, 0);
}
