//! What a loader needs of one row, apart from its block, in some 80 bytes. Its key follows it in
//! memory, and then each member with its field.

const std = @import("std");
const Allocator = std.mem.Allocator;
const utix = @import("utix");
const Shelves = @import("Shelves.zig");
const Source = @import("catalog").Source;

const block_bytes = utix.tar_block_bytes;

const Member = packed struct(u144) { header_start: u32, size: u32, check: u32, checksum: u32, header_length: u7, has_checksum: bool, field_bytes: u8 };
const member_bytes = @bitSizeOf(Member) / 8;

pub const CopiedRow = extern struct {
    source_index: u32,
    key_bytes: u16,
    bytes: u16,

    /// It keeps the members that the source wants, by their new names. Null for a row that does not fit, or has a link.
    pub fn create(gpa: Allocator, shelves: *Shelves, turn: u32, block: *const utix.Block, row_index: usize, source: *const Source, source_index: u32) Allocator.Error!?*CopiedRow {
        var buffer: [Shelves.item_bytes_max - @sizeOf(CopiedRow)]u8 = undefined;
        var rest: std.ArrayList(u8) = .initBuffer(&buffer);
        for (block.key(row_index)) |part| rest.appendSliceBounded(part) catch return null;
        const key_bytes = rest.items.len;
        const start, const end = block.memberSpan(row_index);
        for (start..end) |member_index| {
            var member = block.member(member_index);
            member.field = source.nameOf(block, row_index, member.field) orelse continue;
            std.mem.writeInt(u144, rest.addManyAsArrayBounded(member_bytes) catch return null, @bitCast(narrow(&member) orelse return null), .little);
            rest.appendSliceBounded(member.field) catch return null;
        }
        const memory = try shelves.take(gpa, turn, @sizeOf(CopiedRow) + rest.items.len);
        @memcpy(memory[@sizeOf(CopiedRow)..], rest.items);
        const row: *CopiedRow = @ptrCast(memory);
        row.* = .{ .source_index = source_index, .key_bytes = @intCast(key_bytes), .bytes = @intCast(memory.len) };
        return row;
    }

    pub fn key(row: *const CopiedRow) []const u8 {
        return row.whole()[@sizeOf(CopiedRow)..][0..row.key_bytes];
    }

    pub fn members(row: *const CopiedRow) Members {
        return .{ .rest = row.whole()[@sizeOf(CopiedRow) + row.key_bytes ..] };
    }

    fn whole(row: *const CopiedRow) []align(@alignOf(CopiedRow)) const u8 {
        return @as([*]align(@alignOf(CopiedRow)) const u8, @ptrCast(row))[0..row.bytes];
    }
};

const Members = struct {
    rest: []const u8,

    pub fn next(members: *Members) ?utix.Member {
        if (members.rest.len == 0) return null;
        const member: Member = @bitCast(std.mem.readInt(u144, members.rest[0..member_bytes], .little));
        const field = members.rest[member_bytes..][0..member.field_bytes];
        members.rest = members.rest[member_bytes + field.len ..];
        const unit: u64 = if (member.header_length == 0) 1 else block_bytes;
        return .{
            .field = field,
            .headers = .{ .offset = member.header_start * unit, .bytes = @as(u32, member.header_length) * block_bytes, .check = member.check },
            .size = member.size,
            .checksum = if (member.has_checksum) member.checksum else null,
        };
    }
};

fn narrow(member: *const utix.Member) ?Member {
    const cast = std.math.cast;
    const headers = member.headers;
    return if (member.link != null) null else .{
        .header_start = cast(u32, if (headers.bytes == 0) headers.offset else headers.offset / block_bytes) orelse return null,
        .size = cast(u32, member.size) orelse return null,
        .check = headers.check,
        .checksum = member.checksum orelse 0,
        .header_length = cast(u7, headers.bytes / block_bytes) orelse return null,
        .has_checksum = member.checksum != null,
        .field_bytes = cast(u8, member.field.len) orelse return null,
    };
}
