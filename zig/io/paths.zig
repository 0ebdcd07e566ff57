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

/// Whether it starts with a scheme, such as `s3://`.
pub fn isUrl(path: []const u8) bool {
    const end = std.mem.findNone(u8, path, "abcdefghijklmnopqrstuvwxyz0123456789") orelse return false;
    return end > 0 and std.mem.startsWith(u8, path[end..], "://");
}

/// The length of the topmost folder of a normal path, with its slash: the root, or a URL's host.
pub fn topBytes(path: []const u8) usize {
    if (!isUrl(path)) return 1;
    return 1 + (std.mem.findScalarPos(u8, path, std.mem.findScalar(u8, path, ':').? + "://".len, '/') orelse path.len);
}

/// `path` from the root, which the caller frees. Any `..` stays, as it may follow a link.
pub fn anchored(gpa: std.mem.Allocator, path: []const u8) error{OutOfMemory}![:0]u8 {
    var buffer: [std.os.linux.PATH_MAX]u8 = undefined;
    // If the working folder has been deleted, no relative path opens anyway.
    if (std.mem.startsWith(u8, path, "/") or isUrl(path) or std.c.getcwd(&buffer, buffer.len) == null) return gpa.dupeSentinel(u8, path, 0);
    const folder = std.mem.trimEnd(u8, std.mem.sliceTo(&buffer, 0), "/");
    return std.mem.concatWithSentinel(gpa, u8, &.{ folder, "/", std.mem.cutPrefix(u8, path, "./") orelse path }, 0);
}

/// `path` from the root, without `.` or `..`; or a URL as it is. The caller frees it.
pub fn normal(gpa: std.mem.Allocator, working_folder: []const u8, path: []const u8) error{OutOfMemory}![]u8 {
    return if (isUrl(path)) gpa.dupe(u8, path) else std.fs.path.resolvePosix(gpa, &.{ working_folder, path });
}

/// Up to and with the last slash.
pub fn folderOf(path: []const u8) []const u8 {
    return path[0..if (std.mem.findScalarLast(u8, path, '/')) |slash| slash + 1 else 0];
}

/// The deepest folder that holds both, with its slash.
pub fn commonFolder(a: []const u8, b: []const u8) []const u8 {
    return folderOf(a[0 .. std.mem.findDiff(u8, a, b) orelse a.len]);
}

/// Whether a file that is about the folders below belongs in this one.
pub fn isFitForFiles(folder: [:0]const u8) bool {
    if (isUrl(folder)) return folder.len >= topBytes(folder);
    return folder.len > 1 and std.c.access(folder, std.c.W_OK) == 0;
}
