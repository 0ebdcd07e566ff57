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
    first_member_count: usize = 0,
    last_member_count: usize = 0,
    /// Whether all rows before the last have as many members as the first.
    is_even: bool = true,

    /// So many show which fields are usual, and hashing more would slow the scan.
    const sampled_count = 256;

    pub fn add(pattern: *Pattern, arena: Allocator, fields: []const []const u8) Allocator.Error!void {
        if (pattern.last_member_count != pattern.first_member_count) pattern.is_even = false;
        if (pattern.row_count == 0) pattern.first_member_count = fields.len;
        pattern.row_count += 1;
        pattern.last_member_count = fields.len;
        if (pattern.row_count > sampled_count) return;
        for (fields) |field| try pattern.fields.put(arena, tar.Tally.fieldHash(field), {});
    }
};

pub fn find(findings: *const Summary.Findings, pattern: *const Pattern) ?Loss {
    const tally = &findings.tally;
    if (tally.zeros.bytes > Summary.zeros_bytes_max) return .{ .offset = tally.zeros.offset, .sign = .{ .zeros = tally.zeros.bytes } };
    // One row before the last makes no pattern.
    if (findings.lacksEndMarker() and pattern.row_count > 2 and pattern.is_even and pattern.last_member_count < pattern.first_member_count) {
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
            "the file is cut short at byte {d}: it has no end marker, and its last row has fewer members than all others; fetch or write the shard again",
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
