//! Append-only storage for many small records, packed tightly and never moved.
//!
//! A record is a struct of `u64` (stored as a varint), `u32` (stored whole), byte slices, and
//! optionals or structs of those.

const std = @import("std");
const Allocator = std.mem.Allocator;
const RecordBuffer = @This();

chunks: std.ArrayList(std.ArrayList(u8)) = .empty,

/// Records start within this many bytes of their chunk; a larger record has a chunk to itself.
const chunk_bytes_max = 1 << 16;
/// Most speculative scans hold only a few members.
const chunk_bytes_min = 1 << 10;

/// Where a record starts. The first one is at 0.
pub const Position = u64;

pub fn deinit(record_buffer: *RecordBuffer, gpa: Allocator) void {
    for (record_buffer.chunks.items) |*chunk| chunk.deinit(gpa);
    record_buffer.chunks.deinit(gpa);
}

pub fn append(record_buffer: *RecordBuffer, gpa: Allocator, record: anytype) Allocator.Error!Position {
    const bytes_max = boundOf(record);
    const has_room = if (record_buffer.chunks.lastPtr()) |last|
        last.items.len + bytes_max <= @min(last.capacity, chunk_bytes_max - 1)
    else
        false;
    if (!has_room) {
        const usual = @as(usize, chunk_bytes_min) << @min(record_buffer.chunks.items.len, 6);
        try record_buffer.chunks.ensureUnusedCapacity(gpa, 1);
        record_buffer.chunks.appendAssumeCapacity(try .initCapacity(gpa, @max(usual, bytes_max)));
    }
    const chunk = record_buffer.chunks.lastPtr().?;
    const position = (record_buffer.chunks.items.len - 1) * chunk_bytes_max + chunk.items.len;
    const room = chunk.unusedCapacitySlice();
    var at = room.ptr;
    put(&at, record);
    std.debug.assert(at - room.ptr <= bytes_max);
    chunk.items.len += at - room.ptr;
    return position;
}

/// Reads the record at `position` and advances it. Its slices live as long as their chunk.
pub inline fn read(record_buffer: *const RecordBuffer, comptime Record: type, position: *Position) ?Record {
    var chunk_index = position.* / chunk_bytes_max;
    var offset = position.* % chunk_bytes_max;
    const chunks = record_buffer.chunks.items;
    if (chunk_index < chunks.len and offset == chunks[chunk_index].items.len) {
        chunk_index += 1;
        offset = 0;
    }
    if (chunk_index >= chunks.len) return null;
    const chunk = chunks[chunk_index].items;
    var at: [*]const u8 = chunk[offset..].ptr;
    const record = @call(.always_inline, take, .{ Record, &at });
    position.* = chunk_index * chunk_bytes_max + @min(at - chunk.ptr, chunk_bytes_max);
    return record;
}

/// About how much memory the records take.
pub fn heldBytes(record_buffer: *const RecordBuffer) usize {
    return (record_buffer.chunks.items.len -| 6) * chunk_bytes_max;
}

/// Frees the chunks that lie wholly before `position`.
pub fn discardBefore(record_buffer: *RecordBuffer, gpa: Allocator, position: Position) void {
    var chunk_index = position / chunk_bytes_max;
    while (chunk_index > 0 and record_buffer.chunks.items[chunk_index - 1].capacity > 0) : (chunk_index -= 1) {
        record_buffer.chunks.items[chunk_index - 1].clearAndFree(gpa);
    }
}

fn boundOf(record: anytype) usize {
    var sum: usize = 0;
    inline for (@typeInfo(@TypeOf(record)).@"struct".field_names) |name| {
        const value = @field(record, name);
        const Plain = PlainOf(@TypeOf(value));
        sum += 1 + varint_bytes_max;
        if (@as(?Plain, value)) |present| sum += if (Plain == []const u8) present.len else if (isStruct(Plain)) boundOf(present) else 0;
    }
    return sum;
}

fn put(at: *[*]u8, record: anytype) void {
    inline for (@typeInfo(@TypeOf(record)).@"struct".field_names) |name| {
        const value = @field(record, name);
        const Plain = PlainOf(@TypeOf(value));
        if (Plain != @TypeOf(value)) putVarint(at, @intFromBool(value != null));
        if (@as(?Plain, value)) |present| switch (Plain) {
            u64 => putVarint(at, present),
            u32 => putBytes(at, &std.mem.toBytes(present)),
            []const u8 => {
                putVarint(at, present.len);
                putBytes(at, present);
            },
            else => put(at, present),
        };
    }
}

/// The record buffer holds only what `put` has written, so this checks no bounds.
fn take(comptime Record: type, at: *[*]const u8) Record {
    const info = @typeInfo(Record).@"struct";
    var record: Record = undefined;
    inline for (info.field_names, info.field_types) |name, Field| {
        const Plain = PlainOf(Field);
        @field(record, name) = if (Plain != Field and takeVarint(at) == 0) null else switch (Plain) {
            u64 => takeVarint(at),
            u32 => std.mem.bytesToValue(u32, takeBytes(at, 4)),
            []const u8 => takeBytes(at, takeVarint(at)),
            else => take(Plain, at),
        };
    }
    return record;
}

const varint_bytes_max = 10;

inline fn putVarint(at: *[*]u8, value: u64) void {
    var high = value;
    while (high >= 0x80) : (high >>= 7) putBytes(at, &.{@truncate(high | 0x80)});
    putBytes(at, &.{@intCast(high)});
}

inline fn putBytes(at: *[*]u8, bytes: []const u8) void {
    if (bytes.len > 0) @memcpy(at.*, bytes);
    at.* += bytes.len;
}

inline fn takeVarint(at: *[*]const u8) u64 {
    var value: u64 = 0;
    var shift: u6 = 0;
    while (true) : (shift +%= 7) {
        const byte = takeBytes(at, 1)[0];
        value |= @as(u64, byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
}

inline fn takeBytes(at: *[*]const u8, count: usize) []const u8 {
    defer at.* += count;
    return at.*[0..count];
}

fn PlainOf(comptime T: type) type {
    return if (@typeInfo(T) == .optional) @typeInfo(T).optional.child else T;
}

inline fn isStruct(comptime T: type) bool {
    return @typeInfo(T) == .@"struct";
}

test "records of every size come back in order and by position" {
    const gpa = std.testing.allocator;
    const Record = struct { number: u64, text: []const u8, check: ?u32 };
    const text: [3 * chunk_bytes_max]u8 = @splat('x');
    var record_buffer: RecordBuffer = .{};
    defer record_buffer.deinit(gpa);
    var prng: std.Random.DefaultPrng = .init(1);
    const random = prng.random();
    var records: [2000]Record = undefined;
    var positions: [records.len]Position = undefined;
    for (&records, &positions, 0..) |*record, *position, i| {
        record.* = .{
            .number = random.int(u64) >> random.int(u6),
            .text = text[0..random.uintAtMost(usize, if (i % 100 == 0) text.len else 200)],
            .check = if (random.boolean()) random.int(u32) else null,
        };
        position.* = try record_buffer.append(gpa, record.*);
    }
    var cursor: Position = 0;
    for (records, &positions) |record, *position| {
        try std.testing.expectEqualDeep(record, record_buffer.read(Record, position).?);
        try std.testing.expectEqualDeep(record, record_buffer.read(Record, &cursor).?);
    }
    try std.testing.expectEqual(null, record_buffer.read(Record, &cursor));
}
