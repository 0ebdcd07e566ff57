//! JSON on its way to msgpack and back, and the queries of meta rules.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const Rules = @import("Rules.zig");
const json = @import("json.zig");
const msgpack = @import("msgpack.zig");

fn expectSelected(expected: []const u8, text: []const u8, query: []const u8) !void {
    var document: std.ArrayList(u8) = .empty;
    defer document.deinit(gpa);
    try json.toMsgpack(.{ .gpa = gpa, .out = &document }, text);
    var out: std.Io.Writer.Allocating = .init(gpa);
    defer out.deinit();
    var decoder: msgpack.Decoder = .{ .rest = Rules.select(document.items, query) };
    try json.fromMsgpack(&out.writer, &decoder);
    try testing.expectEqualStrings(expected, out.written());
}

test "what Python writes survives the round trip" {
    const text =
        \\{"a":[1,-200,18446744073709551615,1.0,-2.5e-7,NaN,-Infinity,true,null],"":"\"\\\u000a\u00e9\ud83c\udf1f\udcff"}
    ;
    try expectSelected(text, text, ".");
}

test "byte-order marks and huge integers are read" {
    try expectSelected("[1]", "\xef\xbb\xbf [ 1 ]\r\n", ".");
    try expectSelected("[1]", "\xff\xfe[\x001\x00]\x00", ".");
    try expectSelected("\"123456789012345678901234567890\"", "123456789012345678901234567890", ".");
}

test "malformed JSON is refused" {
    for ([_][]const u8{ "", "{", "[1,]", "[,1]", "{\"a\"}", "{'a':1}", "01", "1.", "\"\\x\"", "\"\n\"", "1 2", "\"\\u12" }) |text| {
        try testing.expectError(error.Invalid, expectSelected("", text, "."));
    }
}

test "nesting is admitted up to the limit" {
    const opening: [json.depth_max]u8 = @splat('[');
    const closing: [json.depth_max]u8 = @splat(']');
    try expectSelected(&(opening ++ closing), &(opening ++ closing), ".");
    try testing.expectError(error.TooDeep, expectSelected("", "[" ++ opening ++ closing ++ "]", "."));
}

test "a query selects by key and position, and gives null for what is not there" {
    const text = "{\"a\":{\"b\":[5,6]},\"x.y\":1,\"x.y\":2}";
    try expectSelected("6", text, ".a.b[1]");
    try expectSelected("2", text, ".\"x.y\"");
    try expectSelected("7", "[7]", ".[0]");
    for ([_][]const u8{ ".a.b[2]", ".a[0]", ".a.b.c", ".z.z" }) |query| try expectSelected("null", text, query);
}

test "rules that are malformed or clash are refused" {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var problem: []const u8 = "";
    const refused = [_][]const []const u8{
        &.{".json"},       &.{".json:"},      &.{":.a"},                    &.{".json:a"},          &.{".json:.a[x]"},
        &.{".json:.a..b"}, &.{".json:.a,.b"}, &.{ ".json:.a", ".JSON:.b" }, &.{ ".a:.x", ".b:.x" },
    };
    for (refused) |texts| try testing.expectError(error.Invalid, Rules.parse(arena.allocator(), texts, &problem));
    const rules = try Rules.parse(arena.allocator(), &.{ ".json: .a; .b;", "meta.json:.c" }, &problem);
    try testing.expectEqual(2, rules.find("META.json").?.column_index);
}
