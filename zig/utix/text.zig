//! Text as editors save it: with a byte-order mark, or in UTF-16.

const std = @import("std");

pub fn withoutMark(text: []const u8) []const u8 {
    return std.mem.cutPrefix(u8, text, "\xef\xbb\xbf") orelse text;
}

/// If `text` opens with the mark of UTF-16, returns it as UTF-8, which the caller frees.
pub fn narrow(gpa: std.mem.Allocator, text: []const u8) error{ OutOfMemory, Invalid }!?[]u8 {
    const is_little = std.mem.startsWith(u8, text, "\xff\xfe");
    if (!is_little and !std.mem.startsWith(u8, text, "\xfe\xff")) return null;
    if (text.len % 2 != 0) return error.Invalid;
    const units = try gpa.alloc(u16, text.len / 2 - 1);
    defer gpa.free(units);
    for (units, 1..) |*unit, i| {
        unit.* = std.mem.nativeToLittle(u16, std.mem.readInt(u16, text[2 * i ..][0..2], if (is_little) .little else .big));
    }
    return try std.unicode.wtf16LeToWtf8Alloc(gpa, units);
}
