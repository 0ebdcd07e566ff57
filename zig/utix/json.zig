//! Converts between JSON and msgpack, so that everything else handles one encoding.
//!
//! The dialect is the one that Python writes, which the standard library's parser refuses: NaN
//! and Infinity are numbers, and `\udc80` to `\udcff` stand for bytes that are not UTF-8.

const std = @import("std");
const Allocator = std.mem.Allocator;
const encoding = @import("text.zig");
const msgpack = @import("msgpack.zig");

/// Bounds the recursion. Python's own parser gives up near 1,000.
pub const depth_max = 256;

pub const ParseError = Allocator.Error || error{ Invalid, TooDeep };

/// Appends the one value in `text`, which is UTF-8, or UTF-16 with a byte-order mark.
/// An integer beyond 64 bits becomes the string of its digits, so that none is lost.
pub fn toMsgpack(encoder: msgpack.Encoder, text: []const u8) ParseError!void {
    const narrowed = try encoding.narrow(encoder.gpa, text);
    defer if (narrowed) |owned| encoder.gpa.free(owned);
    var parser: Parser = .{ .encoder = encoder, .rest = narrowed orelse encoding.withoutMark(text) };
    defer parser.unescaped.deinit(encoder.gpa);
    try parser.value(0);
    parser.skipSpace();
    if (parser.rest.len > 0) return error.Invalid;
}

const Parser = struct {
    encoder: msgpack.Encoder,
    rest: []const u8,
    unescaped: std.ArrayList(u8) = .empty,

    fn value(parser: *Parser, depth: usize) ParseError!void {
        const encoder = parser.encoder;
        parser.skipSpace();
        if (parser.rest.len == 0) return error.Invalid;
        if (parser.eat("\"")) return parser.string();
        if (parser.eat("{")) return parser.container(.object, depth);
        if (parser.eat("[")) return parser.container(.array, depth);
        if (parser.eat("null")) return encoder.raw(msgpack.nil);
        if (parser.eat("true")) return encoder.boolean(true);
        if (parser.eat("false")) return encoder.boolean(false);
        if (parser.eat("NaN")) return encoder.float(std.math.nan(f64));
        if (parser.eat("Infinity")) return encoder.float(std.math.inf(f64));
        if (parser.eat("-Infinity")) return encoder.float(-std.math.inf(f64));
        return parser.number();
    }

    fn container(parser: *Parser, comptime kind: enum { array, object }, depth: usize) ParseError!void {
        if (depth == depth_max) return error.TooDeep;
        const closer = if (kind == .array) "]" else "}";
        // The count is not known yet, so it takes the widest form and is filled in at the end.
        try parser.encoder.tagged(if (kind == .array) 0xdd else 0xdf, @as(u32, 0));
        const count_offset = parser.encoder.out.items.len - 4;
        var count: u32 = 0;
        while (!parser.eatAfterSpace(closer)) {
            if (count > 0 and !parser.eat(",")) return error.Invalid;
            if (kind == .object) {
                if (!parser.eatAfterSpace("\"")) return error.Invalid;
                try parser.string();
                if (!parser.eatAfterSpace(":")) return error.Invalid;
            }
            try parser.value(depth + 1);
            count = std.math.add(u32, count, 1) catch return error.Invalid;
        }
        std.mem.writeInt(u32, parser.encoder.out.items[count_offset..][0..4], count, .big);
    }

    fn string(parser: *Parser) ParseError!void {
        const gpa = parser.encoder.gpa;
        parser.unescaped.items.len = 0;
        while (true) {
            const end = for (parser.rest, 0..) |byte, i| {
                if (byte == '"' or byte == '\\' or byte < ' ') break i;
            } else return error.Invalid;
            const plain = parser.rest[0..end];
            parser.rest = parser.rest[end..];
            if (parser.eat("\"")) {
                if (parser.unescaped.items.len == 0) return parser.encoder.text(plain);
                try parser.unescaped.appendSlice(gpa, plain);
                return parser.encoder.text(parser.unescaped.items);
            }
            try parser.unescaped.appendSlice(gpa, plain);
            try parser.escape();
        }
    }

    fn escape(parser: *Parser) ParseError!void {
        const gpa = parser.encoder.gpa;
        var character: u21 = parser.codeUnit() orelse {
            if (parser.rest.len < 2 or parser.rest[0] != '\\') return error.Invalid;
            const at = std.mem.findScalar(u8, "\"\\/bfnrt", parser.rest[1]) orelse return error.Invalid;
            parser.rest = parser.rest[2..];
            return parser.unescaped.append(gpa, "\"\\/\x08\x0c\n\r\t"[at]);
        };
        if (character >= 0xdc80 and character <= 0xdcff) return parser.unescaped.append(gpa, @truncate(character));
        if (character >= 0xd800 and character <= 0xdbff) {
            const before = parser.rest;
            const low = parser.codeUnit() orelse 0;
            if (low >= 0xdc00 and low <= 0xdfff) {
                character = 0x10000 + (character - 0xd800 << 10) + (low - 0xdc00);
            } else parser.rest = before;
        }
        var buffer: [4]u8 = undefined;
        const length = std.unicode.wtf8Encode(character, &buffer) catch unreachable;
        try parser.unescaped.appendSlice(gpa, buffer[0..length]);
    }

    fn codeUnit(parser: *Parser) ?u16 {
        if (parser.rest.len < 6 or !std.mem.startsWith(u8, parser.rest, "\\u")) return null;
        var bytes: [2]u8 = undefined;
        _ = std.fmt.hexToBytes(&bytes, parser.rest[2..6]) catch return null;
        parser.rest = parser.rest[6..];
        return std.mem.readInt(u16, &bytes, .big);
    }

    fn number(parser: *Parser) ParseError!void {
        const start = parser.rest;
        _ = parser.eat("-");
        if (!parser.eat("0")) try parser.digits();
        const integer_bytes = start.len - parser.rest.len;
        if (parser.eat(".")) try parser.digits();
        if (parser.eat("e") or parser.eat("E")) {
            _ = parser.eat("+") or parser.eat("-");
            try parser.digits();
        }
        const text = start[0 .. start.len - parser.rest.len];
        const encoder = parser.encoder;
        if (text.len > integer_bytes) return encoder.float(std.fmt.parseFloat(f64, text) catch return error.Invalid);
        if (std.fmt.parseInt(i64, text, 10)) |small| return encoder.int(small) else |_| {}
        if (std.fmt.parseInt(u64, text, 10)) |large| return encoder.uint(large) else |_| {}
        try encoder.text(text);
    }

    fn digits(parser: *Parser) ParseError!void {
        const rest = std.mem.trimStart(u8, parser.rest, "0123456789");
        if (rest.len == parser.rest.len) return error.Invalid;
        parser.rest = rest;
    }

    fn eat(parser: *Parser, comptime word: []const u8) bool {
        if (parser.rest.len < word.len or parser.rest[0] != word[0]) return false;
        parser.rest = std.mem.cutPrefix(u8, parser.rest, word) orelse return false;
        return true;
    }

    fn eatAfterSpace(parser: *Parser, comptime word: []const u8) bool {
        parser.skipSpace();
        return parser.eat(word);
    }

    fn skipSpace(parser: *Parser) void {
        parser.rest = std.mem.trimStart(u8, parser.rest, " \t\r\n");
    }
};

pub const WriteError = std.Io.Writer.Error || msgpack.Error;

/// Writes the next value of `decoder` on one line, in ASCII, which no name can turn into a
/// command for a terminal.
pub fn fromMsgpack(writer: *std.Io.Writer, decoder: *msgpack.Decoder) WriteError!void {
    return writeValue(writer, decoder, 0);
}

fn writeValue(writer: *std.Io.Writer, decoder: *msgpack.Decoder, depth: usize) WriteError!void {
    // A row and its metadata map lie above the deepest value that `toMsgpack` admits.
    if (depth > depth_max + 2) return error.Damaged;
    const token = try decoder.next();
    switch (token) {
        .nil => try writer.writeAll("null"),
        inline .boolean, .uint, .int => |plain| try writer.print("{}", .{plain}),
        .float => |float| try writeFloat(writer, float),
        .text => |text| try writeString(writer, text),
        .array, .map => |count| {
            try writer.writeByte(if (token == .map) '{' else '[');
            for (0..count) |i| {
                if (i > 0) try writer.writeByte(',');
                if (token == .map) {
                    try writeString(writer, try decoder.expect(.text));
                    try writer.writeByte(':');
                }
                try writeValue(writer, decoder, depth + 1);
            }
            try writer.writeByte(if (token == .map) '}' else ']');
        },
    }
}

fn writeFloat(writer: *std.Io.Writer, float: f64) std.Io.Writer.Error!void {
    if (std.math.isNan(float)) return writer.writeAll("NaN");
    if (std.math.isInf(float)) return writer.writeAll(if (float > 0) "Infinity" else "-Infinity");
    if (float != 0 and (@abs(float) < 1e-4 or @abs(float) >= 1e16)) return writer.print("{e}", .{float});
    // Without a fraction it would be read back as an integer.
    try writer.print("{d}{s}", .{ float, if (float == @trunc(float)) ".0" else "" });
}

fn writeString(writer: *std.Io.Writer, text: []const u8) std.Io.Writer.Error!void {
    try writer.writeByte('"');
    var rest = text;
    while (true) {
        const plain_count = for (rest, 0..) |byte, i| {
            if (byte -% ' ' > '~' - ' ' or byte == '"' or byte == '\\') break i;
        } else rest.len;
        try writer.writeAll(rest[0..plain_count]);
        rest = rest[plain_count..];
        if (rest.len == 0) break;
        var length: usize = std.unicode.utf8ByteSequenceLength(rest[0]) catch 1;
        var character: u21 = 0xdc00 + @as(u21, rest[0]);
        if (std.unicode.Utf8View.init(rest[0..@min(length, rest.len)])) |view| {
            var characters = view.iterator();
            character = characters.nextCodepoint().?;
        } else |_| length = 1;
        rest = rest[length..];
        switch (character) {
            '"', '\\' => try writer.writeAll(&.{ '\\', @intCast(character) }),
            0x10000...std.math.maxInt(u21) => try writer.print("\\u{x}\\u{x}", .{
                0xd800 + (character - 0x10000 >> 10),
                0xdc00 + (character & 0x3ff),
            }),
            else => try writer.print("\\u{x:0>4}", .{character}),
        }
    }
    try writer.writeByte('"');
}
