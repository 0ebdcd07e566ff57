//! What forming a shard's rows passed over or had to decide, for the report.

const std = @import("std");
const Tally = @This();

skipped: std.EnumArray(Skip, Count) = .initFill(.{}),
/// Rows put together from members that lie apart.
merged: Count = .{},
/// Keys whose members could not be joined, because a field repeats among them.
repeated: Count = .{},
/// Rows left out of a salvaged shard, because members of theirs may lie past the damage.
partial: Count = .{},
folder_count: u64 = 0,
/// End markers that more members follow.
joint_count: u64 = 0,
/// The longest stretch of zero blocks.
zeros: struct { offset: u64 = 0, bytes: u64 = 0 } = .{},
/// Where the zero blocks at the end of the scan start, or where it ended if there are none.
end_offset: u64 = 0,

pub const Skip = enum { symlink, sparse, special, broken_link, repeated_link, no_field, litter, reserved };

/// How often something happened, with the start of the first name that it happened to.
pub const Count = struct {
    total: u64 = 0,
    example_buffer: [120]u8 = undefined,
    example_bytes: u8 = 0,

    pub fn add(count: *Count, name: []const u8) void {
        if (count.total == 0) {
            count.example_bytes = @min(name.len, count.example_buffer.len);
            @memcpy(count.example_buffer[0..count.example_bytes], name[0..count.example_bytes]);
        }
        count.total += 1;
    }

    pub fn example(count: *const Count) []const u8 {
        return count.example_buffer[0..count.example_bytes];
    }
};

pub fn skip(tally: *Tally, reason: Skip, name: []const u8) void {
    tally.skipped.getPtr(reason).add(name);
}
