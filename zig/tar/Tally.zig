//! What forming a shard's rows passed over or had to decide, for the report.

const std = @import("std");
const Tally = @This();

skipped: std.EnumArray(Skip, Count) = .initFill(.{}),
/// The first few fields of the skipped members that are named as samples' members.
unread_buffer: [16]Unread = undefined,
unread_count: u8 = 0,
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

/// The members of one field whose bytes are elsewhere, or in pieces.
pub const Unread = struct {
    field_hash: u64,
    /// These two are of the first.
    reason: Skip,
    offset: u64,
    count: Count = .{},
};

pub fn unread(tally: *const Tally) []const Unread {
    return tally.unread_buffer[0..tally.unread_count];
}

pub fn addUnread(tally: *Tally, first: Unread, name: []const u8) void {
    for (tally.unread_buffer[0..tally.unread_count]) |*known| if (known.field_hash == first.field_hash) return known.count.add(name);
    if (tally.unread_count == tally.unread_buffer.len) return;
    tally.unread_buffer[tally.unread_count] = first;
    tally.unread_buffer[tally.unread_count].count.add(name);
    tally.unread_count += 1;
}

/// It is the same for a field in any case.
pub fn fieldHash(field: []const u8) u64 {
    var hash: std.hash.Fnv1a_64 = .init();
    for (field) |byte| hash.update(&.{std.ascii.toLower(byte)});
    return hash.final();
}

pub fn skip(tally: *Tally, reason: Skip, name: []const u8) void {
    tally.skipped.getPtr(reason).add(name);
}
