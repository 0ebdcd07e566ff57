//! One row as it is put together: a key, and members whose fields all differ.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Members = @import("Members.zig");
const limits = @import("limits.zig");
const Row = @This();

key: std.ArrayList(u8) = .empty,
members: std.ArrayList(Members.Member) = .empty,
/// One for each member, spelled as in the shard and without the dot.
fields: std.ArrayList([]const u8) = .empty,
archive_index: u64 = 0,
/// Filled only once the row is too long to search.
field_set: FieldSet = .empty,
/// Holds the slices of `members` and `fields`.
arena: std.heap.ArenaAllocator,
/// Saves the arena's work for the first few fields, which is all that most rows have.
short_text: [128]u8 = undefined,
short_text_bytes: usize = 0,

pub const Error = Allocator.Error || error{TooManyMembers};

const search_count_max = 16;

/// Python's samples have their fields in lower case, so two that differ in case are one.
pub const FieldSet = std.HashMapUnmanaged([]const u8, void, struct {
    pub fn hash(_: @This(), field: []const u8) u64 {
        var hasher: std.hash.Wyhash = .init(0);
        for (field) |byte| hasher.update(&.{std.ascii.toLower(byte)});
        return hasher.final();
    }
    pub fn eql(_: @This(), a: []const u8, b: []const u8) bool {
        return std.ascii.eqlIgnoreCase(a, b);
    }
}, std.hash_map.default_max_load_percentage);

pub fn init(gpa: Allocator) Row {
    return .{ .arena = .init(gpa) };
}

pub fn deinit(row: *Row, gpa: Allocator) void {
    row.key.deinit(gpa);
    row.members.deinit(gpa);
    row.fields.deinit(gpa);
    row.field_set.deinit(gpa);
    row.arena.deinit();
}

pub fn reset(row: *Row, gpa: Allocator, key: []const u8, archive_index: u64) Allocator.Error!void {
    row.key.items.len = 0;
    row.members.items.len = 0;
    row.fields.items.len = 0;
    if (row.field_set.count() > 0) row.field_set.clearAndFree(gpa);
    if (row.short_text_bytes > row.short_text.len) _ = row.arena.reset(.retain_capacity);
    row.short_text_bytes = 0;
    row.archive_index = archive_index;
    try row.key.appendSlice(gpa, key);
}

pub fn belongs(row: *const Row, key: []const u8, archive_index: u64) bool {
    return row.archive_index == archive_index and std.mem.eql(u8, row.key.items, key);
}

pub fn has(row: *const Row, field: []const u8) bool {
    if (row.fields.items.len > search_count_max) return row.field_set.contains(field);
    for (row.fields.items) |present| if (std.ascii.eqlIgnoreCase(present, field)) return true;
    return false;
}

/// Copies what it is given. The row must not have `field` yet.
pub fn add(row: *Row, gpa: Allocator, field: []const u8, member: *const Members.Member) Error!void {
    if (row.members.items.len == limits.row_member_count_max) return error.TooManyMembers;
    if (row.members.items.len == row.members.capacity) {
        try row.members.ensureUnusedCapacity(gpa, 1);
        try row.fields.ensureTotalCapacityPrecise(gpa, row.members.capacity);
    }
    row.members.appendAssumeCapacity(member.*);
    row.fields.appendAssumeCapacity(try row.keep(field));
    const kept = row.members.lastPtr().?;
    if (kept.metadata.len > 0) kept.metadata = try row.keep(kept.metadata);
    if (kept.link) |*link| link.target = try row.keep(link.target);
    if (row.fields.items.len <= search_count_max) return;
    for (row.fields.items[row.field_set.count()..]) |unlisted| try row.field_set.putNoClobber(gpa, unlisted, {});
}

fn keep(row: *Row, text: []const u8) Allocator.Error![]const u8 {
    row.short_text_bytes += text.len;
    if (row.short_text_bytes > row.short_text.len) return row.arena.allocator().dupe(u8, text);
    const copy = row.short_text[row.short_text_bytes - text.len .. row.short_text_bytes];
    @memcpy(copy, text);
    return copy;
}
