//! The part of msgpack that indexes use: everything but extension types.

const std = @import("std");
const Allocator = std.mem.Allocator;

pub const nil = "\xc0";

/// Appends values to a list, each in its shortest form unless its name says otherwise.
pub const Encoder = struct {
    gpa: Allocator,
    out: *std.ArrayList(u8),

    pub fn raw(encoder: Encoder, encoded: []const u8) Allocator.Error!void {
        try encoder.out.appendSlice(encoder.gpa, encoded);
    }

    pub fn boolean(encoder: Encoder, value: bool) Allocator.Error!void {
        try encoder.raw(if (value) "\xc3" else "\xc2");
    }

    pub fn uint(encoder: Encoder, value: u64) Allocator.Error!void {
        if (value < 0x80) return encoder.raw(&.{@intCast(value)});
        inline for (.{ u8, u16, u32, u64 }, 0xcc..) |T, tag| {
            if (std.math.cast(T, value)) |narrow| return encoder.tagged(tag, narrow);
        }
    }

    /// Always nine bytes, for structures whose size must not depend on their values.
    pub fn uint64(encoder: Encoder, value: u64) Allocator.Error!void {
        try encoder.tagged(0xcf, value);
    }

    pub fn int(encoder: Encoder, value: i64) Allocator.Error!void {
        if (value >= 0) return encoder.uint(@intCast(value));
        if (value >= -32) return encoder.raw(&.{@bitCast(@as(i8, @intCast(value)))});
        inline for (.{ i8, i16, i32, i64 }, 0xd0..) |T, tag| {
            if (std.math.cast(T, value)) |narrow| return encoder.tagged(tag, narrow);
        }
    }

    pub fn float(encoder: Encoder, value: f64) Allocator.Error!void {
        try encoder.tagged(0xcb, @as(u64, @bitCast(value)));
    }

    /// A string if `value` is UTF-8 and binary otherwise, so that strict readers accept both.
    pub fn text(encoder: Encoder, value: []const u8) Allocator.Error!void {
        if (!std.unicode.utf8ValidateSlice(value)) return encoder.bin(value);
        if (value.len < 32) try encoder.raw(&.{@intCast(0xa0 | value.len)}) else try encoder.length(0xd9, value.len);
        try encoder.raw(value);
    }

    pub fn bin(encoder: Encoder, value: []const u8) Allocator.Error!void {
        try encoder.binHead(value.len);
        try encoder.raw(value);
    }

    pub fn binHead(encoder: Encoder, bytes: usize) Allocator.Error!void {
        try encoder.length(0xc4, bytes);
    }

    pub fn array(encoder: Encoder, count: usize) Allocator.Error!void {
        try encoder.container(0x90, 0xdc, count);
    }

    pub fn map(encoder: Encoder, count: usize) Allocator.Error!void {
        try encoder.container(0x80, 0xde, count);
    }

    pub fn tagged(encoder: Encoder, tag: u8, value: anytype) Allocator.Error!void {
        const T = @TypeOf(value);
        const bytes = try encoder.out.addManyAsArray(encoder.gpa, 1 + @sizeOf(T));
        bytes[0] = tag;
        std.mem.writeInt(T, bytes[1..], value, .big);
    }

    fn length(encoder: Encoder, first_tag: u8, bytes: usize) Allocator.Error!void {
        inline for (.{ u8, u16, u32 }, 0..) |T, step| {
            if (std.math.cast(T, bytes)) |narrow| return encoder.tagged(first_tag + @as(u8, step), narrow);
        }
        return error.OutOfMemory;
    }

    fn container(encoder: Encoder, short_tag: u8, long_tag: u8, count: usize) Allocator.Error!void {
        if (count < 16) return encoder.raw(&.{@intCast(short_tag | count)});
        if (std.math.cast(u16, count)) |narrow| return encoder.tagged(long_tag, narrow);
        try encoder.tagged(long_tag + 1, std.math.cast(u32, count) orelse return error.OutOfMemory);
    }
};

pub const Token = union(enum) {
    nil,
    boolean: bool,
    uint: u64,
    /// Always negative.
    int: i64,
    float: f64,
    /// A string or binary.
    text: []const u8,
    /// That many values follow.
    array: u32,
    /// That many pairs of values follow.
    map: u32,
};

pub const Error = error{Damaged};

/// Takes values off the front of `rest`. Slices point into it.
pub const Decoder = struct {
    rest: []const u8,

    pub fn next(decoder: *Decoder) Error!Token {
        const tag = try decoder.number(u8);
        return switch (tag) {
            0x00...0x7f => .{ .uint = tag },
            0x80...0x8f => .{ .map = tag & 0xf },
            0x90...0x9f => .{ .array = tag & 0xf },
            0xa0...0xbf => .{ .text = try decoder.take(tag & 0x1f) },
            0xc0 => .nil,
            0xc2, 0xc3 => .{ .boolean = tag == 0xc3 },
            0xc4, 0xd9 => .{ .text = try decoder.take(try decoder.number(u8)) },
            0xc5, 0xda => .{ .text = try decoder.take(try decoder.number(u16)) },
            0xc6, 0xdb => .{ .text = try decoder.take(try decoder.number(u32)) },
            0xca => .{ .float = @as(f32, @bitCast(try decoder.number(u32))) },
            0xcb => .{ .float = @bitCast(try decoder.number(u64)) },
            inline 0xcc...0xcf => |known| .{ .uint = try decoder.number(@Int(.unsigned, 8 << (known - 0xcc))) },
            inline 0xd0...0xd3 => |known| signed(try decoder.number(@Int(.signed, 8 << (known - 0xd0)))),
            0xdc => .{ .array = try decoder.number(u16) },
            0xdd => .{ .array = try decoder.number(u32) },
            0xde => .{ .map = try decoder.number(u16) },
            0xdf => .{ .map = try decoder.number(u32) },
            0xe0...0xff => .{ .int = @as(i8, @bitCast(tag)) },
            else => error.Damaged,
        };
    }

    pub fn expect(decoder: *Decoder, comptime kind: std.meta.Tag(Token)) Error!@FieldType(Token, @tagName(kind)) {
        const token = try decoder.next();
        return if (token == kind) @field(token, @tagName(kind)) else error.Damaged;
    }

    pub fn expectKey(decoder: *Decoder, key: []const u8) Error!void {
        if (!std.mem.eql(u8, try decoder.expect(.text), key)) return error.Damaged;
    }

    /// The encoding of the next value with all that it contains.
    pub fn whole(decoder: *Decoder) Error![]const u8 {
        const start = decoder.rest;
        var pending: u64 = 1;
        while (pending > 0) : (pending -= 1) {
            switch (try decoder.next()) {
                .array => |count| pending += count,
                .map => |count| pending += 2 * @as(u64, count),
                else => {},
            }
            if (pending - 1 > decoder.rest.len) return error.Damaged;
        }
        return start[0 .. start.len - decoder.rest.len];
    }

    fn take(decoder: *Decoder, bytes: usize) Error![]const u8 {
        if (bytes > decoder.rest.len) return error.Damaged;
        defer decoder.rest = decoder.rest[bytes..];
        return decoder.rest[0..bytes];
    }

    fn number(decoder: *Decoder, comptime T: type) Error!T {
        return std.mem.readInt(T, (try decoder.take(@sizeOf(T)))[0..@sizeOf(T)], .big);
    }

    fn signed(value: i64) Token {
        return if (value < 0) .{ .int = value } else .{ .uint = @intCast(value) };
    }
};
