//! Builds tars in memory for tests, including ones that no real writer would produce.

const std = @import("std");
const header = @import("header.zig");
const TestArchive = @This();

bytes: std.ArrayList(u8) = .empty,
gpa: std.mem.Allocator = if (@import("builtin").is_test) std.testing.allocator else .failing,

pub const Entry = struct {
    name: []const u8,
    payload: []const u8 = "",
    flag: u8 = '0',
    link_target: []const u8 = "",
    /// What the header claims, if not the payload's length.
    size: ?u64 = null,
};

pub fn deinit(archive: *TestArchive) void {
    archive.bytes.deinit(archive.gpa);
}

pub fn add(archive: *TestArchive, entry: Entry) !void {
    var block: header.Block = @splat(0);
    @memcpy(block[0..entry.name.len], entry.name);
    _ = try std.mem.print(block[124..135], "{o:0>11}", .{entry.size orelse entry.payload.len});
    block[156] = entry.flag;
    @memcpy(block[157..][0..entry.link_target.len], entry.link_target);
    @memcpy(block[257..265], "ustar\x0000");
    seal(&block);
    try archive.bytes.appendSlice(archive.gpa, &block);
    try archive.bytes.appendSlice(archive.gpa, entry.payload);
    try archive.bytes.appendNTimes(archive.gpa, 0, header.padded(entry.payload.len) - entry.payload.len);
}

/// Adds a pax header with one record, for the member that is added next.
pub fn addPax(archive: *TestArchive, key: []const u8, value: []const u8) !void {
    // A length of fixed width saves solving for its own digits.
    const record = try archive.gpa.print("{d:0>8} {s}={s}\n", .{ key.len + value.len + 11, key, value });
    defer archive.gpa.free(record);
    try archive.add(.{ .name = "PaxHeader", .flag = 'x', .payload = record });
}

pub fn end(archive: *TestArchive) !void {
    try archive.bytes.appendNTimes(archive.gpa, 0, 2 * header.block_bytes);
}

/// Gives a header its checksum.
pub fn seal(block: *header.Block) void {
    @memset(block[148..156], ' ');
    var sum: u32 = 0;
    for (block) |byte| sum += byte;
    _ = std.mem.print(block[148..155], "{o:0>6}\x00", .{sum}) catch unreachable;
}
