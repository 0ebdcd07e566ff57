//! Signs that a shard lacks samples, or parts of some, although all its headers are sound.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const Summary = @import("Summary.zig");
const Loss = @This();

offset: u64,
sign: union(enum) {
    /// How many bytes are zero.
    zeros: u64,
    short_last_row,
    unread: tar.Tally.Unread,
},

/// What the rows of a shard are like.
pub const Pattern = struct {
    row_count: u64 = 0,
    /// The fields of the first rows, by `Tally.fieldHash`.
    fields: std.AutoHashMapUnmanaged(u64, void) = .empty,
    /// Of the rows before the last.
    member_count_min: usize = std.math.maxInt(usize),
    last_member_count: usize = std.math.maxInt(usize),

    /// So many show which fields are usual, and hashing more would slow the scan.
    const sampled_count = 256;

    pub fn add(pattern: *Pattern, arena: Allocator, fields: []const []const u8) Allocator.Error!void {
        pattern.row_count += 1;
        pattern.member_count_min = @min(pattern.member_count_min, pattern.last_member_count);
        pattern.last_member_count = fields.len;
        if (pattern.row_count > sampled_count) return;
        for (fields) |field| try pattern.fields.put(arena, tar.Tally.fieldHash(field), {});
    }
};

pub fn find(findings: *const Summary.Findings, pattern: *const Pattern) ?Loss {
    const tally = &findings.tally;
    if (tally.zeros.bytes > Summary.zeros_bytes_max) return .{ .offset = tally.zeros.offset, .sign = .{ .zeros = tally.zeros.bytes } };
    // One row before the last makes no pattern.
    if (findings.lacksEndMarker() and pattern.row_count > 2 and pattern.last_member_count < pattern.member_count_min) {
        return .{ .offset = tally.end_offset, .sign = .short_last_row };
    }
    // A lone link of its kind, such as `README.md`, is no sample.
    for (tally.unread()) |unread| if (pattern.fields.contains(unread.field_hash) or unread.count.total >= @max(2, pattern.row_count)) {
        return .{ .offset = unread.offset, .sign = .{ .unread = unread } };
    };
    return null;
}

/// Writes the cause, "; " and the remedy.
pub fn format(loss: Loss, writer: *std.Io.Writer) std.Io.Writer.Error!void {
    switch (loss.sign) {
        .zeros => |bytes| try writer.print("{d} bytes from byte {d} are all zero, as after an unfinished copy; fetch the shard again", .{ bytes, loss.offset }),
        .short_last_row => try writer.print(
            "the file is cut short at byte {d}: it has no end marker, and its last row has fewer members than any other; fetch or write the shard again",
            .{loss.offset},
        ),
        .unread => |*unread| {
            const what: []const u8, const option: []const u8 = switch (unread.reason) {
                .symlink => .{ "a symbolic link", "with tar --dereference" },
                .sparse => .{ "a sparse member", "without tar --sparse" },
                .broken_link => .{ "a hard link to no earlier file", "with tar --hard-dereference" },
                else => unreachable,
            };
            try writer.print(
                "at byte {d}, '{f}' is {s}, so its sample would lack it (such members of this field: {d}); write the shard again {s}",
                .{ loss.offset, tar.printable(unread.count.example()), what, unread.count.total, option },
            );
        },
    }
}
