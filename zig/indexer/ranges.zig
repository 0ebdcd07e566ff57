//! Ranges of numbers as other tools spell them. Read as wildcards, they would match a few shards.

const std = @import("std");
const Allocator = std.mem.Allocator;

/// NeMo's, for shells and schedulers that would expand braces.
const spellings = [_][2][]const u8{ .{ "[", "]" }, .{ "(", ")" }, .{ "<", ">" }, .{ "_OP_", "_CL_" } };

const Bounds = struct { []const u8, []const u8 };

/// `path` with `[0..11]` and the like as `{0..11}`. It lives in `arena` or in `path`.
pub fn toBraces(arena: Allocator, path: []const u8) Allocator.Error![]const u8 {
    if (std.mem.find(u8, path, "..") == null) return path;
    var braced: std.ArrayList(u8) = .empty;
    var rest = path;
    next: while (rest.len > 0) {
        for (spellings) |spelling| {
            const bounds, const after = cut(rest, spelling[0], "..", spelling[1]) orelse continue;
            try braced.print(arena, "{{{s}..{s}}}", bounds);
            rest = after;
            continue :next;
        }
        try braced.append(arena, rest[0]);
        rest = rest[1..];
    }
    return braced.items;
}

/// The bounds of a `[000-127]` or `[0:8]`, which may be meant as a range or as a set of digits.
pub fn findUnclear(path: []const u8) ?Bounds {
    for (0..path.len) |start| {
        if (path[start] != '[') continue;
        if (cut(path[start..], "[", ":", "]")) |found| return found[0];
        const bounds, _ = cut(path[start..], "[", "-", "]") orelse continue;
        if (bounds[0].len + bounds[1].len > 2) return bounds;
    }
    return null;
}

/// The range that `text` starts with, and what follows it.
fn cut(text: []const u8, open: []const u8, between: []const u8, close: []const u8) ?struct { Bounds, []const u8 } {
    const first, const after_first = cutNumber(std.mem.cutPrefix(u8, text, open) orelse return null) orelse return null;
    const last, const after_last = cutNumber(std.mem.cutPrefix(u8, after_first, between) orelse return null) orelse return null;
    return .{ .{ first, last }, std.mem.cutPrefix(u8, after_last, close) orelse return null };
}

fn cutNumber(text: []const u8) ?Bounds {
    const end = std.mem.findNone(u8, text, "0123456789") orelse text.len;
    return if (end == 0) null else .{ text[0..end], text[end..] };
}

test "each spelling of a range becomes braces, and nothing else does" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const given = "../(1..2)/<3..4>a__OP_0..11_CL_[00..09][0-9][1..](a..b)";
    try std.testing.expectEqualStrings("../{1..2}/{3..4}a_{0..11}{00..09}[0-9][1..](a..b)", try toBraces(arena.allocator(), given));
}

test "a set of digits is clear unless it reads as a range of numbers" {
    for ([_][]const u8{ "[0-9]", "[0-35-9]", "[012]", "[a-z]", "[0-" }) |path| try std.testing.expectEqual(null, findUnclear(path));
    try std.testing.expectEqualStrings("127", findUnclear("a[0-9]-[000-127].tar").?[1]);
}
