//! Append-only storage for many small records, packed tightly and never moved.
//!
//! A record is a struct of `u64` (stored as a varint), `u32` (stored whole), byte slices, and
//! optionals or structs of those.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Tape = @This();

chunks: std.ArrayList(std.ArrayList(u8)) = .empty,

/// Records start within this many bytes of their chunk; a larger record has a chunk to itself.
const chunk_bytes_max = 1 << 16;
/// Most speculative scans hold only a few members.
const chunk_bytes_min = 1 << 10;

/// Where a record starts. The first one is at 0.
pub const Position = u64;

pub fn deinit(tape: *Tape, gpa: Allocator) void {
    for (tape.chunks.items) |*chunk| chunk.deinit(gpa);
    tape.chunks.deinit(gpa);
}

pub fn append(tape: *Tape, gpa: Allocator, record: anytype) Allocator.Error!Position {
    const bytes_max = boundOf(record);
    const has_room = if (tape.chunks.lastPtr()) |last|
        last.items.len + bytes_max <= @min(last.capacity, chunk_bytes_max - 1)
    else
        false;
    if (!has_room) {
        const usual = @as(usize, chunk_bytes_min) << @min(tape.chunks.items.len, 6);
        try tape.chunks.ensureUnusedCapacity(gpa, 1);
        tape.chunks.appendAssumeCapacity(try .initCapacity(gpa, @max(usual, bytes_max)));
    }
    const chunk = tape.chunks.lastPtr().?;
    const position = (tape.chunks.items.len - 1) * chunk_bytes_max + chunk.items.len;
    const room = chunk.unusedCapacitySlice();
    var rest = room;
    put(&rest, record);
    chunk.items.len += room.len - rest.len;
    return position;
}

/// Reads the record at `position` and advances it. Its slices live as long as their chunk.
pub fn read(tape: *const Tape, comptime Record: type, position: *Position) ?Record {
    var chunk_index = position.* / chunk_bytes_max;
    var offset = position.* % chunk_bytes_max;
    const chunks = tape.chunks.items;
    if (chunk_index < chunks.len and offset == chunks[chunk_index].items.len) {
        chunk_index += 1;
        offset = 0;
    }
    if (chunk_index >= chunks.len) return null;
    const chunk = chunks[chunk_index].items;
    var rest: []const u8 = chunk[offset..];
    const record = take(Record, &rest);
    position.* = chunk_index * chunk_bytes_max + @min(chunk.len - rest.len, chunk_bytes_max);
    return record;
}

/// About how much memory the records take.
pub fn heldBytes(tape: *const Tape) usize {
    return (tape.chunks.items.len -| 6) * chunk_bytes_max;
}

/// Frees the chunks that lie wholly before `position`.
pub fn discardBefore(tape: *Tape, gpa: Allocator, position: Position) void {
    var chunk_index = position / chunk_bytes_max;
    while (chunk_index > 0 and tape.chunks.items[chunk_index - 1].capacity > 0) : (chunk_index -= 1) {
        tape.chunks.items[chunk_index - 1].clearAndFree(gpa);
    }
}

fn boundOf(value: anytype) usize {
    const varint_bytes_max = 10;
    switch (@typeInfo(@TypeOf(value))) {
        .int => return varint_bytes_max,
        .pointer => return varint_bytes_max + value.len,
        .optional => return 1 + if (value) |present| boundOf(present) else 0,
        .@"struct" => |info| {
            var sum: usize = 0;
            inline for (info.field_names) |name| sum += boundOf(@field(value, name));
            return sum;
        },
        else => comptime unreachable,
    }
}

fn put(rest: *[]u8, value: anytype) void {
    switch (@TypeOf(value)) {
        u32 => {
            std.mem.writeInt(u32, rest.*[0..4], value, .little);
            rest.* = rest.*[4..];
        },
        u64 => {
            var high = value;
            var length: usize = 0;
            while (high >= 0x80) : (high >>= 7) {
                rest.*[length] = @truncate(high | 0x80);
                length += 1;
            }
            rest.*[length] = @intCast(high);
            rest.* = rest.*[length + 1 ..];
        },
        []const u8 => {
            put(rest, @as(u64, value.len));
            @memcpy(rest.*[0..value.len], value);
            rest.* = rest.*[value.len..];
        },
        else => switch (@typeInfo(@TypeOf(value))) {
            .optional => {
                put(rest, @as(u64, @intFromBool(value != null)));
                if (value) |present| put(rest, present);
            },
            .@"struct" => |info| inline for (info.field_names) |name| put(rest, @field(value, name)),
            else => comptime unreachable,
        },
    }
}

fn take(comptime T: type, rest: *[]const u8) T {
    switch (T) {
        u32 => {
            defer rest.* = rest.*[4..];
            return std.mem.readInt(u32, rest.*[0..4], .little);
        },
        u64 => {
            var value: u64 = 0;
            var shift: u6 = 0;
            while (true) : (shift += 7) {
                const byte = rest.*[0];
                rest.* = rest.*[1..];
                value |= @as(u64, byte & 0x7f) << shift;
                if (byte < 0x80) return value;
            }
        },
        []const u8 => {
            const length = take(u64, rest);
            defer rest.* = rest.*[length..];
            return rest.*[0..length];
        },
        else => switch (@typeInfo(T)) {
            .optional => |info| return if (take(u64, rest) == 0) null else take(info.child, rest),
            .@"struct" => |info| {
                var record: T = undefined;
                inline for (info.field_names, info.field_types) |name, Field| @field(record, name) = take(Field, rest);
                return record;
            },
            else => comptime unreachable,
        },
    }
}

test "records of every size come back in order and by position" {
    const gpa = std.testing.allocator;
    const Record = struct { number: u64, text: []const u8, check: ?u32 };
    const text: [3 * chunk_bytes_max]u8 = @splat('x');
    var tape: Tape = .{};
    defer tape.deinit(gpa);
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
        position.* = try tape.append(gpa, record.*);
    }
    var cursor: Position = 0;
    for (records, &positions) |record, *position| {
        try std.testing.expectEqualDeep(record, tape.read(Record, position).?);
        try std.testing.expectEqualDeep(record, tape.read(Record, &cursor).?);
    }
    try std.testing.expectEqual(null, tape.read(Record, &cursor));
}
