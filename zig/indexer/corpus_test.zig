//! The scanner against the public corpus: every member, whether or not it makes a row.

const std = @import("std");
const testing = std.testing;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");

const corpus = "../shared/corpus/";

fn field(document: []const u8, query: []const u8, comptime kind: std.meta.Tag(utix.msgpack.Token)) !@FieldType(utix.msgpack.Token, @tagName(kind)) {
    var decoder: utix.msgpack.Decoder = .{ .rest = utix.Rules.select(document, query) };
    return decoder.expect(kind);
}

fn expectMembers(arena: std.mem.Allocator, expected: []const u8, bytes: []const u8) !void {
    var name_buffer: tar.header.NameBuffer = undefined;
    var offset: u64 = 0;
    var count: usize = 0;
    while (offset < bytes.len) {
        const step = tar.scanner.scan(bytes[offset..], &name_buffer);
        if (step == .flawed and step.flawed.flaw == .global_override) {
            return testing.expectStringStartsWith(try field(expected, ".note", .text), "Ambiguous");
        }
        if (step != .member or step.member.extent() > bytes.len - offset) break;
        const member = step.member;
        defer offset += member.extent();
        const kind = switch (member.kind) {
            .zeros, .remark => continue,
            .hard_link => "hardlink",
            .folder => "dir",
            .special => "other",
            else => @tagName(member.kind),
        };
        const listed = utix.Rules.select(expected, try arena.print(".members[{d}]", .{count}));
        count += 1;
        try testing.expectEqualStrings(try field(listed, ".name", .text), member.name);
        try testing.expectEqualStrings(try field(listed, ".type", .text), kind);
        try testing.expectEqualStrings(field(listed, ".target", .text) catch "", member.link_target);
        if (member.kind != .file) continue;
        try testing.expectEqual(try field(listed, ".size", .uint), member.size);
        try testing.expectEqual(try field(listed, ".offset", .uint), offset + member.header_bytes);
    }
    try testing.expectEqual(try field(expected, ".members", .array), count);
    try testing.expectEqual(std.mem.eql(u8, try field(expected, ".status", .text), "ok"), offset == bytes.len);
}

test "every tar of the corpus gives the members that other programs agree on" {
    var arena_state: std.heap.ArenaAllocator = .init(testing.allocator);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    const lines = try io.Storage.readFile(.{}, arena, corpus ++ "expected.jsonl") orelse return error.SkipZigTest;
    var each = std.mem.tokenizeScalar(u8, lines, '\n');
    while (each.next()) |line| {
        var expected: std.ArrayList(u8) = .empty;
        try utix.json.toMsgpack(.{ .gpa = arena, .out = &expected }, line);
        const path = try arena.printSentinel(corpus ++ "{s}", .{try field(expected.items, ".file", .text)}, 0);
        errdefer std.debug.print("in {s}\n", .{path});
        const bytes = (try io.Storage.readFile(.{}, arena, path)).?;
        if (std.mem.eql(u8, try field(expected.items, ".status", .text), "compressed")) {
            try testing.expectEqualStrings("gzip", tar.sniff.format(bytes).?.name);
        } else try expectMembers(arena, expected.items, bytes);
    }
}
