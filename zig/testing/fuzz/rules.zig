//! Damaged meta rules and JSON. What a query selects must survive being written and read again.

const std = @import("std");
const utix = @import("utix");
const Case = @import("../Case.zig");
const mutate = @import("mutate.zig");

const documents: []const []const u8 = &.{
    \\{"a":{"b":[1,-200,18446744073709551615,2.5e-7]},"any key":"\"\\\u00e9\ud83c\udf1f","n":null}
    ,
    \\[[true,false],{"a":NaN,"a":[{}]},"\udcff",-9223372036854775808]
    ,
    "\xff\xfe{\x00\"\x00a\x00\"\x00:\x001\x00}\x00",
    "\xef\xbb\xbf 12 ",
};

pub fn run(case: *Case) !bool {
    var texts = [_][]const u8{ ".json:.a.b[2];.\"any key\";.", "meta.json: .[1].a[0] ; .n" };
    var document = case.pick([]const u8, documents);
    for (0..mutate.rounds(case)) |_| if (case.oneIn(3)) {
        const text = &texts[case.below(texts.len)];
        text.* = try mutate.text(case, text.*, &.{ ".", ":", ";", "[", "]", "[0]", "\"", ".\"", ",", " ", ".a", ".json" });
    } else {
        document = try mutate.text(case, document, mutate.json_words);
    };
    case.allow(.{ .fixed_bytes = 8 << 10, .input_bytes = texts[0].len + texts[1].len + document.len });

    const gpa = case.heap.allocator();
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var problem: []const u8 = "";
    const rules = utix.Rules.parse(arena.allocator(), &texts, &problem) catch return false;
    var encoded: std.ArrayList(u8) = .empty;
    defer encoded.deinit(gpa);
    utix.json.toMsgpack(.{ .gpa = gpa, .out = &encoded }, document) catch return false;
    for (rules.queries) |query| {
        const written = try write(case, utix.Rules.select(encoded.items, query));
        var again: std.ArrayList(u8) = .empty;
        try utix.json.toMsgpack(.{ .gpa = case.arena, .out = &again }, written);
        const rewritten = try write(case, again.items);
        Case.expect(std.mem.eql(u8, written, rewritten), "{s} is read back as {s}", .{ written, rewritten });
    }
    return true;
}

fn write(case: *Case, value: []const u8) ![]const u8 {
    var json: std.Io.Writer.Allocating = .init(case.arena);
    var decoder: utix.msgpack.Decoder = .{ .rest = value };
    try utix.json.fromMsgpack(&json.writer, &decoder);
    return json.written();
}
