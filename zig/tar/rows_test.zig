//! How members become rows. A script lists names; `|` is an end marker and `a>b` a hard link.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const Log = @import("Log.zig");
const Tally = @import("Tally.zig");
const limits = @import("limits.zig");
const rows = @import("rows.zig");

/// Writes each row as "key:field@N,...", where N numbers the entry that holds the payload.
const Sketch = struct {
    text: std.ArrayList(u8) = .empty,

    pub fn add(sketch: *Sketch, row: *const rows.Row) !void {
        try sketch.text.print(gpa, "{s}{s}", .{ if (sketch.text.items.len > 0) " " else "", row.key.items });
        for (row.fields.items, row.members.items, 0..) |field, member, i| {
            try sketch.text.print(gpa, "{s}{s}@{d}", .{ if (i == 0) ":" else ",", field, member.headers.offset / 512 });
        }
    }
};

fn expectRows(expected: []const u8, script: []const u8, options: rows.Options) !Tally {
    var log: Log = .init(0);
    defer log.deinit(gpa);
    var words = std.mem.tokenizeScalar(u8, script, ' ');
    while (words.next()) |word| {
        const name, const target = std.mem.cutScalar(u8, word, '>') orelse .{ word, "" };
        try log.append(gpa, .{ .check = 0, .member = .{
            .kind = if (word[0] == '|') .zeros else if (target.len > 0) .hard_link else .file,
            .name = name,
            .link_target = target,
            .header_bytes = 512,
        } });
    }
    var sketch: Sketch = .{};
    defer sketch.text.deinit(gpa);
    const tally = try rows.form(gpa, &log, options, &sketch);
    try testing.expectEqualStrings(expected, sketch.text.items);
    return tally;
}

test "the runs of a key merge, in the place of the first" {
    const tally = try expectRows("b:y@0,x@3 a:x@1,y@4 c:x@2", "b.y a.x c.x b.x a.y", .{});
    try testing.expectEqual(2, tally.merged.total);
    _ = try expectRows("b:y@0 a:x@1 b:x@2", "b.y a.x b.x", .{ .grouping = .adjacent });
}

test "a repeated field keeps all runs of its key apart" {
    var tally = try expectRows("a:x@0 b:x@1,y@3 a:y@2 a:X@4", "a.x b.x a.y b.y a.X", .{});
    try testing.expectEqualStrings("a", tally.repeated.example());
    for ([_]rows.Grouping{ .key, .adjacent }) |grouping| {
        tally = try expectRows("a:x@0,y@1 a:x@2,y@3 a:x@4", "a.x a.y a.x a.y a.x", .{ .grouping = grouping });
        try testing.expectEqual(1, tally.repeated.total);
    }
}

test "runs do not merge across an end marker" {
    const tally = try expectRows("a:x@0 a:y@3", "a.x | | a.y | |", .{});
    try testing.expectEqual(1, tally.joint_count);
    try testing.expectEqual(4 * 512, tally.end_offset);
}

test "skipped members do not break a run" {
    _ = try expectRows("a:x@0,y@3", "a.x ._a.y README a.y", .{ .grouping = .adjacent });
}

test "a hard link has the bytes of the latest member of that name" {
    const tally = try expectRows("a:x@1 b:x@1 c:x@3", "t ./t a.x>t t b.x>a.x c.x>./t d.x>gone c.x>c.x", .{});
    try testing.expectEqual(1, tally.skipped.get(.broken_link).total);
    try testing.expectEqual(1, tally.skipped.get(.repeated_link).total);
}

test "salvage keeps only rows that are known to be whole" {
    const script = "a.x a.y b.x";
    _ = try expectRows("a:x@0,y@1", script, .{ .cut = .{ .name = "b.y", .certain = true } });
    _ = try expectRows("a:x@0,y@1", script, .{ .cut = .{ .name = "", .certain = false } });
    _ = try expectRows("a:x@0,y@1 b:x@2", script, .{ .cut = .{ .name = "c.x", .certain = true } });
    _ = try expectRows("a:x@0,y@1 b:x@2", script ++ " | |", .{ .cut = .{ .name = "", .certain = false } });
    _ = try expectRows("a:x@0,y@2", "a.x b.x a.y c.y", .{ .cut = .{ .name = "d.x", .certain = true } });
}

test "a row may have as many members as the limit and no more" {
    var log: Log = .init(0);
    defer log.deinit(gpa);
    var buffer: [16]u8 = undefined;
    for (0..limits.row_member_count_max + 1) |i| {
        const name = try std.mem.print(&buffer, "a.{d}", .{i});
        try log.append(gpa, .{ .check = 0, .member = .{ .kind = .file, .name = name, .header_bytes = 512 } });
    }
    var runs: @import("Runs.zig") = try .init(gpa, &log);
    defer runs.deinit();
    try testing.expectError(error.TooManyMembers, runs.next());
    try testing.expectEqual(limits.row_member_count_max, runs.run.members.items.len);
}
