//! The frame of the small files that list shards: a format, a version, columns and a checksum.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Header = @import("Header.zig");
const column = @import("column.zig");
const msgpack = @import("msgpack.zig");

pub const Kind = struct { format: []const u8, version: u64 };

/// The caller owns the result.
pub fn encode(comptime Table: type, gpa: Allocator, kind: Kind, builders: *const column.Builders(Table)) Allocator.Error![]u8 {
    var bytes: std.ArrayList(u8) = .empty;
    errdefer bytes.deinit(gpa);
    const encoder: msgpack.Encoder = .{ .gpa = gpa, .out = &bytes };
    try encoder.map(4);
    for ([_][]const u8{ "format", kind.format, "version" }) |text| try encoder.text(text);
    try encoder.uint(kind.version);
    try encoder.text("shards");
    try column.encodeTable(Table, encoder, builders);
    try encoder.text("check");
    try encoder.uint64(Header.hash(bytes.items));
    return bytes.toOwnedSlice(gpa);
}

/// The columns point into `bytes`. Their counts are the caller's to compare.
pub fn decode(comptime Table: type, kind: Kind, bytes: []const u8) Header.DecodeError!Table {
    var decoder: msgpack.Decoder = .{ .rest = bytes };
    if (try Header.readVersion(&decoder, kind.format, kind.version) != kind.version) return error.Damaged;
    try decoder.expectKey("shards");
    const table = try column.decodeTable(Table, &decoder);
    try decoder.expectKey("check");
    const checked = bytes[0 .. bytes.len - decoder.rest.len];
    return if (try decoder.expect(.uint) == Header.hash(checked)) table else error.Damaged;
}
