//! A failure as one text that holds both its message and the parts that the message is made of.
//!
//! The text is `ultar.h`'s "problem": the fields below, with a NUL between each two. One that
//! concerns no file has only the message.

const std = @import("std");
const tar = @import("tar");
const Problem = @This();

message: []const u8,
cause: []const u8 = "",
remedy: []const u8 = "",
/// In decimal, or empty.
offset: []const u8 = "",
path: []const u8 = "",
/// In decimal, if the bytes could not be had at all. Otherwise empty.
errno: []const u8 = "",

pub const Place = struct { path: []const u8, offset: ?u64 = null, errno: ?std.os.linux.E = null };

/// `format` is the cause, "; " and the remedy. If it lacks that, its arguments hold both.
pub fn encode(gpa: std.mem.Allocator, place: Place, comptime format: []const u8, args: anytype) error{OutOfMemory}![]u8 {
    // A name may have "; " in it, but once it is printable it has no NUL.
    const cut = comptime std.mem.find(u8, format, "; ");
    const both = try gpa.print(if (cut) |at| format[0..at] ++ "\x00" ++ format[at + 2 ..] else format, args);
    defer gpa.free(both);
    return assemble(gpa, place, both, if (cut == null) "; " else "\x00");
}

fn assemble(gpa: std.mem.Allocator, place: Place, both: []const u8, separator: []const u8) error{OutOfMemory}![]u8 {
    const cause, const remedy = std.mem.cut(u8, both, separator) orelse .{ both, "" };
    var digits: [2][20]u8 = undefined;
    const offset = decimal(&digits[0], place.offset);
    const errno = decimal(&digits[1], if (place.errno) |errno| @backingInt(errno) else null);
    return gpa.print("{f}: {s}{s}{s}\x00{1s}\x00{3s}\x00{4s}\x00{5s}\x00{6s}", .{
        tar.printable(place.path), cause, if (remedy.len > 0) "; " else "", remedy, offset, place.path, errno,
    });
}

fn decimal(digits: *[20]u8, number: ?u64) []const u8 {
    return digits[0..std.fmt.printInt(digits, number orelse return "", 10, .lower, .{})];
}

pub fn decode(text: []const u8) Problem {
    var parts = std.mem.splitScalar(u8, text, 0);
    return .{
        .message = parts.first(),
        .cause = parts.next() orelse "",
        .remedy = parts.next() orelse "",
        .offset = parts.next() orelse "",
        .path = parts.next() orelse "",
        .errno = parts.rest(),
    };
}

test "a name cannot move the line between the cause and the remedy" {
    const text = try encode(std.testing.allocator, .{ .path = "a\n.tar", .offset = 7, .errno = .IO }, "'{s}' is bad; mend {d}; soon", .{ "x; y", 1 });
    defer std.testing.allocator.free(text);
    try std.testing.expectEqualDeep(Problem{
        .message = "a\\x0a.tar: 'x; y' is bad; mend 1; soon",
        .cause = "'x; y' is bad",
        .remedy = "mend 1; soon",
        .offset = "7",
        .path = "a\n.tar",
        .errno = "5",
    }, decode(text));
}
