//! Reads a list of paths as any editor, shell or `find -print0` saves it.

const std = @import("std");
const linux = std.os.linux;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");

/// Room for a million long paths. It stops a shard that is given in the list's place.
const bytes_max = 128 << 20;

/// Appends the paths in the file `source`, or on standard input if that is `-`.
pub fn read(
    arena: std.mem.Allocator,
    source: [:0]const u8,
    paths: *std.ArrayList([]const u8),
    problem: *[]const u8,
) error{ OutOfMemory, Invalid }!void {
    // Growing a buffer would hold it twice. Pages that are never filled cost nothing.
    const room = try io.memory.map(bytes_max + 1);
    defer io.memory.unmap(room);
    var bytes: std.ArrayList(u8) = .initBuffer(room);
    const cause = if (readAll(source, &bytes)) |cause| cause else cause: {
        const text = utix.text.narrow(arena, bytes.items) catch |err| switch (err) {
            error.Invalid => break :cause "its UTF-16 is cut short",
            error.OutOfMemory => return error.OutOfMemory,
        };
        // Lists that were joined with cat have a byte-order mark at the start of each part.
        var lines = std.mem.tokenizeAny(u8, text orelse bytes.items, "\r\n\x00");
        while (lines.next()) |line| if (try pathIn(arena, utix.text.withoutMark(line))) |path| try paths.append(arena, try arena.dupe(u8, path));
        return;
    };
    problem.* = try arena.print("cannot read the list {f}: {s}", .{ tar.printable(source), cause });
    return error.Invalid;
}

/// Spaces or quotes around a path are taken for part of it only if such a file exists.
fn pathIn(arena: std.mem.Allocator, line: []const u8) error{OutOfMemory}!?[]const u8 {
    var bare = std.mem.trim(u8, line, " \t");
    if (bare.len >= 2 and bare[0] == '"' and bare[bare.len - 1] == '"') bare = bare[1 .. bare.len - 1];
    if (bare.len == 0) return null;
    var stat: io.Stat = undefined;
    return if (bare.len == line.len or io.blocking.statFile(try arena.dupeSentinel(u8, line, 0), &stat) == .NOENT) bare else line;
}

/// Returns the cause if it fails. The source may be a pipe.
fn readAll(source: [:0]const u8, bytes: *std.ArrayList(u8)) ?[]const u8 {
    const is_input = std.mem.eql(u8, source, "-");
    const opened = if (is_input) 0 else linux.openat(linux.AT.FDCWD, source, .{ .CLOEXEC = true }, 0);
    if (linux.errno(opened) != .SUCCESS) return io.describe(linux.errno(opened));
    defer _ = if (!is_input) linux.close(@intCast(opened));
    while (bytes.items.len <= bytes_max) {
        const room = bytes.unusedCapacitySlice();
        const result = linux.read(@intCast(opened), room.ptr, @min(room.len, 1 << 20));
        if (linux.errno(result) == .INTR) continue;
        if (linux.errno(result) != .SUCCESS) return io.describe(linux.errno(result));
        if (result == 0) return null;
        bytes.items.len += result;
        if (bytes.items.len >= tar.block_bytes and tar.header.isValid(bytes.items[0..tar.block_bytes])) return "it is a tar, not a list of paths";
    }
    return std.fmt.comptimePrint("it is over the limit of {d} MiB", .{bytes_max >> 20});
}
