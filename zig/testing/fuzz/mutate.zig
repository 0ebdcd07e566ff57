//! Damages valid input. Every result is a copy in the case's arena.

const std = @import("std");
const utix = @import("utix");
const Case = @import("../Case.zig");

/// Small, or next to a power of two, where bounds and sums go wrong.
pub fn number(case: *Case) u64 {
    if (case.oneIn(3)) return case.below(12);
    const power = if (case.oneIn(8)) 0 else @as(u64, 1) << if (case.oneIn(2)) case.random.int(u6) else case.pick(u6, &.{ 8, 9, 16, 31, 32, 52, 60, 61, 63 });
    return power +% case.below(3) -% 1;
}

/// Overwrites a little, and keeps the length.
pub fn inPlace(case: *Case, data: []u8) void {
    if (data.len == 0) return;
    const rest = data[case.below(data.len)..];
    switch (case.below(4)) {
        0 => rest[0] ^= @as(u8, 1) << case.random.int(u3),
        1 => rest[0] = case.random.int(u8),
        2 => rest[0] +%= case.pick(u8, &.{ 1, 255 }),
        else => {
            const length = @min(rest.len, case.pick(usize, &.{ 1, 2, 4, 8 }));
            @memcpy(rest[0..length], std.mem.toBytes(number(case))[0..length]);
        },
    }
}

pub fn bytes(case: *Case, given: []const u8) ![]u8 {
    const start = case.below(given.len + 1);
    const end = @min(given.len, start + case.below(24));
    switch (case.below(10)) {
        0 => return case.arena.dupe(u8, given[0..start]),
        1 => return splice(case, given, start, end, ""),
        2 => return splice(case, given, start, start, given[start..end]),
        else => {},
    }
    const copy = try case.arena.dupe(u8, given);
    inPlace(case, copy);
    return copy;
}

/// Puts one of the language's words somewhere, now and then many times over, or changes a number.
pub fn text(case: *Case, given: []const u8, words: []const []const u8) ![]u8 {
    if (case.oneIn(5)) return bytes(case, given);
    const start = case.below(given.len + 1);
    if (case.oneIn(3)) if (std.mem.findAnyPos(u8, given, start, "0123456789")) |first| {
        const end = std.mem.findNonePos(u8, given, first, "0123456789") orelse given.len;
        return splice(case, given, first, end, try case.arena.print("{d}", .{number(case)}));
    };
    const repeated = try case.arena.alloc([]const u8, if (case.oneIn(16)) case.below(400) else 1);
    @memset(repeated, case.pick([]const u8, words));
    return splice(case, given, start, @min(given.len, start + case.below(3)), try std.mem.concat(case.arena, u8, repeated));
}

/// Replaces one token, mostly with another of its kind, so that what follows still parses.
pub fn msgpack(case: *Case, given: []const u8) ![]u8 {
    if (case.oneIn(6)) return bytes(case, given);
    var decoder: utix.msgpack.Decoder = .{ .rest = given };
    var chosen: ?struct { usize, usize, utix.msgpack.Token } = null;
    var count: usize = 1;
    while (true) : (count += 1) {
        const start = given.len - decoder.rest.len;
        const token = decoder.next() catch break;
        // Most strings are the keys of maps, and any change to one is refused at once.
        if (given[start] & 0xe0 == 0xa0 and !case.oneIn(8)) count -= 1 else if (case.oneIn(count)) chosen = .{ start, given.len - decoder.rest.len, token };
    }
    const start, const end, const token = chosen orelse return bytes(case, given);
    var out: std.ArrayList(u8) = .empty;
    const encoder: utix.msgpack.Encoder = .{ .gpa = case.arena, .out = &out };
    if (case.oneIn(12)) try encoder.raw(case.pick([]const u8, &.{ "\xc0", "\xc3", "\xff", "\x90", "\x80", "\xa0", "\xca\x7f\xc0\x00\x00" })) else switch (token) {
        .text => |content| try encoder.bin(try bytes(case, content)),
        .array => try encoder.array(@as(u32, @truncate(number(case)))),
        .map => try encoder.map(@as(u32, @truncate(number(case)))),
        .uint => |value| try encoder.uint(if (case.oneIn(3)) value +% case.below(3) -% 1 else number(case)),
        else => try encoder.uint(number(case)),
    }
    return splice(case, given, start, end, out.items);
}

/// A manifest or a list of keys, mostly with its check made right again.
pub fn sheet(case: *Case, given: []const u8) ![]const u8 {
    if (case.oneIn(16)) return bytes(case, given);
    var body = given[0 .. given.len - 9];
    for (0..rounds(case)) |_| body = try msgpack(case, body);
    return std.mem.concat(case.arena, u8, &.{ body, "\xcf", &std.mem.toBytes(std.mem.nativeToBig(u64, utix.Header.hash(body))) });
}

/// How many mutations to make. With few, most input gets past the first check.
pub fn rounds(case: *Case) usize {
    return case.pick(usize, &.{ 1, 1, 1, 1, 2, 2, 3, 6 });
}

pub fn splice(case: *Case, given: []const u8, start: usize, end: usize, middle: []const u8) ![]u8 {
    return std.mem.concat(case.arena, u8, &.{ given[0..start], middle, given[end..] });
}

pub const json_words: []const []const u8 = &.{
    "{",       "}",      "[",   "]",         "\"",   ",",    ":", "\\",   "\\u",  "\\ud83c",      "\\udf1f",  "\\udcff",  "{\"a\":",
    "-",       "1e999",  "NaN", "-Infinity", "null", "true", ".", "e-",   "\xff", "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff", "\x00",
    "\\u0000", "999999", "\n",  "[],",       "0,",   "\"\"", " ", "\xc3",
};
