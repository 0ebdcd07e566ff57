//! The scanner at its limits and on hostile bytes. Real writers are covered by the Python tests.

const std = @import("std");
const testing = std.testing;
const TestArchive = @import("TestArchive.zig");
const header = @import("header.zig");
const limits = @import("limits.zig");
const scanner = @import("scanner.zig");

var name_buffer: header.NameBuffer = undefined;

fn expectFlaw(expected: ?scanner.Flaw, archive: *TestArchive) !void {
    defer archive.bytes.clearAndFree(testing.allocator);
    try archive.add(.{ .name = "a.txt" });
    const step = scanner.scan(archive.bytes.items, &name_buffer);
    try testing.expect(step != .need);
    try testing.expectEqual(expected, if (step == .flawed) step.flawed.flaw else null);
}

test "the scanner asks for more until it has all of a member's headers" {
    var archive: TestArchive = .{};
    defer archive.deinit();
    try archive.addPax("size", "17179869184");
    try archive.add(.{ .name = "././@LongLink", .flag = 'L', .payload = "long.name\x00" });
    try archive.add(.{ .name = "short" });

    var given: usize = 0;
    const member = while (true) switch (scanner.scan(archive.bytes.items[0..given], &name_buffer)) {
        .need => |bytes| {
            try testing.expect(bytes > given);
            given = bytes;
        },
        .member => |member| break member,
        .flawed => return error.TestUnexpectedResult,
    };
    try testing.expectEqualDeep(scanner.Member{
        .kind = .file,
        .name = "long.name",
        .header_bytes = 5 * 512,
        .size = 1 << 34,
    }, member);
}

test "each limit admits its own value and refuses the next" {
    var archive: TestArchive = .{};
    defer archive.deinit();
    const text = try testing.allocator.alloc(u8, limits.header_bytes_max);
    defer testing.allocator.free(text);
    @memset(text, 'x');

    for ([_]usize{ 0, 1 }) |excess| {
        try archive.addPax("path", text[0 .. limits.name_bytes_max + excess]);
        try expectFlaw(if (excess == 0) null else .name_too_long, &archive);

        try archive.addPax("k", text[0 .. limits.header_bytes_max - 2 * 512 - 12 + excess]);
        try expectFlaw(if (excess == 0) null else .headers_too_large, &archive);

        for (0..limits.extension_count_max + excess) |_| try archive.addPax("k", "v");
        try expectFlaw(if (excess == 0) null else .headers_too_large, &archive);
    }
}

test "numbers that overflow are flaws" {
    var archive: TestArchive = .{};
    defer archive.deinit();
    try archive.addPax("size", "99999999999999999999999");
    try expectFlaw(.bad_pax_record, &archive);
    try archive.addPax("size", "9223372036854775807");
    try expectFlaw(.bad_size, &archive);
}

test "no pax data makes the scanner panic or stall" {
    var prng: std.Random.DefaultPrng = .init(7);
    const random = prng.random();
    const pieces = [_][]const u8{ "1", "9", "12", " ", "=", "\n", "\x00", "path", "size", "8 a=bcd\n", "GNU.sparse." };
    var member_count: usize = 0;
    for (0..20_000) |_| {
        var buffer: [128]u8 = undefined;
        var data: std.ArrayList(u8) = .initBuffer(&buffer);
        for (0..random.uintAtMost(usize, 8)) |_| data.appendSliceAssumeCapacity(pieces[random.uintLessThan(usize, pieces.len)]);
        var archive: TestArchive = .{};
        defer archive.deinit();
        try archive.add(.{ .name = "x", .flag = "xgLKS"[random.uintLessThan(usize, 5)], .payload = data.items });
        try archive.add(.{ .name = "a.txt" });
        const step = scanner.scan(archive.bytes.items, &name_buffer);
        try testing.expect(step != .need);
        member_count += @intFromBool(step == .member);
    }
    try testing.expect(member_count > 0);
}
