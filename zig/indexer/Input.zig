//! Gives a range of a file in order, with one read ahead. It waits by running the worker's loop, so
//! the other jobs go on meanwhile. It must therefore not be used from a callback.

const std = @import("std");
const io = @import("io");
const Reading = @import("Reading.zig");

const Input = @This();

reading: *Reading,
file: *const Reading.File,
/// Of the next byte that it gives.
position: u64,
end: u64,
/// What has arrived from `position` on.
rest: []const u8 = &.{},
slabs: [2]Slab = @splat(.{}),
/// The slab that is being read, and from where.
turn: u1 = 0,
next_offset: u64,

const Slab = struct { buffer: []u8 = &.{}, waiter: Reading.Waiter = .{} };

pub const Error = Reading.Error;

/// It must not move once it has been read from. The range must lie within the file.
pub fn init(reading: *Reading, file: *const Reading.File, start: u64, end: u64) Input {
    std.debug.assert(start <= end and end <= file.bytes());
    return .{ .reading = reading, .file = file, .position = start, .end = end, .next_offset = io.memory.pageFloor(start) };
}

pub fn deinit(input: *Input) void {
    for (&input.slabs) |*slab| {
        input.reading.settle(&slab.waiter);
        if (slab.buffer.len > 0) io.memory.unmap(slab.buffer);
    }
}

/// Some of the next bytes, valid until more are asked for. Empty only at the end.
pub inline fn peek(input: *Input) Error![]const u8 {
    if (input.rest.len == 0 and input.position < input.end) try input.refill();
    return input.rest;
}

pub inline fn toss(input: *Input, count: usize) void {
    input.rest = input.rest[count..];
    input.position += count;
}

/// Gives and passes up to `count` bytes, and at least one unless `count` is 0.
pub fn take(input: *Input, count: u64) Error![]const u8 {
    const rest = try input.peek();
    if (rest.len == 0 and count > 0) return input.reading.fail(input.file, input.position, "it is cut short; fetch or write it again", .{});
    defer input.toss(@min(count, rest.len));
    return rest[0..@min(count, rest.len)];
}

pub fn fill(input: *Input, buffer: []u8) Error!void {
    var done_bytes: usize = 0;
    while (done_bytes < buffer.len) {
        const piece = try input.take(buffer.len - done_bytes);
        @memcpy(buffer[done_bytes..][0..piece.len], piece);
        done_bytes += piece.len;
    }
}

/// It is little-endian.
pub inline fn int(input: *Input, comptime T: type) Error!T {
    var bytes: [@sizeOf(T)]u8 = undefined;
    if (input.rest.len >= bytes.len) {
        bytes = input.rest[0..bytes.len].*;
        input.toss(bytes.len);
    } else try input.fill(&bytes);
    return std.mem.readInt(T, &bytes, .little);
}

/// Passes that many bytes, and returns the CRC-32 that goes on from `start` over them.
pub fn sum(input: *Input, count: u64, start: u32) Error!u32 {
    var crc = start;
    const stop = input.position + count;
    while (input.position < stop) crc = io.crc32.of(try input.take(stop - input.position), crc);
    return crc;
}

/// Without its LF. Null if there is none within the buffer's length.
pub fn line(input: *Input, buffer: []u8) Error!?[]const u8 {
    var list: std.ArrayList(u8) = .initBuffer(buffer);
    while (true) {
        const rest = try input.peek();
        const end = std.mem.findScalar(u8, rest, '\n');
        if (rest.len == 0) return null;
        list.appendSliceBounded(rest[0 .. end orelse rest.len]) catch return null;
        input.toss(if (end) |at| at + 1 else rest.len);
        if (end != null) return list.items;
    }
}

fn refill(input: *Input) Error!void {
    const slab = &input.slabs[input.turn];
    if (slab.buffer.len == 0) try input.readAhead();
    const read = try input.reading.finishRead(input.file, &slab.waiter);
    input.rest = slab.buffer[input.position - read.offset .. read.wanted_bytes];
    input.turn +%= 1;
    if (input.next_offset < input.end) try input.readAhead();
}

fn readAhead(input: *Input) Error!void {
    const slab = &input.slabs[input.turn];
    const left_bytes = input.end - input.next_offset;
    if (slab.buffer.len == 0) slab.buffer = try io.memory.map(@min(input.reading.slabBytes(input.file), io.memory.pageCeil(left_bytes)));
    input.reading.startRead(input.file, &slab.waiter, input.next_offset, slab.buffer, @min(slab.buffer.len, left_bytes));
    input.next_offset += slab.buffer.len;
}
