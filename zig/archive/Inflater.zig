//! An inflater whose state can be saved after any byte, and taken up again from there.
//!
//! A saved state is a `Head`, the code lengths of a dynamic block, and then runs of the window: each
//! is its distance from the run before and its length, as two u16, and its bytes.

const std = @import("std");
const flate = std.compress.flate;

const Inflater = @This();

stream: flate.Decompress,

pub const window_bytes = flate.history_len;
pub const Error = error{Damaged};

const literal_count = 286;
const distance_count = 30;

/// Indexes store the numbers.
const Phase = enum(u8) { member, block, stored, fixed_literal, fixed_match, dynamic_literal, dynamic_match, trailer, _ };
const Head = extern struct { phase: Phase, is_final: u8, consumed_bits: u16, value: u16 = 0, distance: u16 = 0 };

/// It must not move once it has been used.
pub fn init(input: *std.Io.Reader, container: flate.Container) Inflater {
    return .{ .stream = .init(input, container, &.{}) };
}

/// Appends at most `count` bytes, which is not 0. It may append none. The bytes before are its window.
pub inline fn step(inflater: *Inflater, out: *std.Io.Writer, count: usize) Error!void {
    std.debug.assert(count > 0);
    // On its way into a stored block it forgets what it has written, and only the buffer's end stops it.
    var bounded: std.Io.Writer = .fixed(out.buffer[0 .. out.end + count]);
    bounded.end = out.end;
    defer out.end = bounded.end;
    _ = inflater.stream.reader.stream(&bounded, .limited(count)) catch return error.Damaged;
}

/// Appends exactly that many, through any number of gzip members.
pub fn fill(inflater: *Inflater, out: *std.Io.Writer, count: usize) Error!void {
    const end = out.end + count;
    while (out.end < end) {
        if (inflater.hasEnded() and inflater.stream.container_metadata == .gzip) inflater.beginMember();
        // It looks one symbol ahead, which may lie past the bytes that it was given.
        inflater.step(out, end - out.end) catch |err| if (out.end < end) return err;
    }
}

pub fn hasEnded(inflater: *const Inflater) bool {
    return inflater.stream.state == .end;
}

pub fn beginMember(inflater: *Inflater) void {
    inflater.stream.state = .protocol_header;
}

pub const Match = struct { distance: u16, length: u16 };

/// What it has decoded and not yet given. A distance of 0 stands for bytes that are not from the window.
pub inline fn pending(inflater: *const Inflater) Match {
    return switch (inflater.stream.state) {
        inline .fixed_block_match, .dynamic_block_match => |match| .{ .distance = match.distance, .length = match.length },
        .fixed_block_literal, .dynamic_block_literal => .{ .distance = 0, .length = 1 },
        .stored_block => |length| .{ .distance = 0, .length = length },
        else => .{ .distance = 0, .length = 0 },
    };
}

/// Appends all of its state but the window.
pub fn save(inflater: *Inflater, gpa: std.mem.Allocator, out: *std.ArrayList(u8)) error{OutOfMemory}!void {
    const stream = &inflater.stream;
    var head: Head = .{ .phase = undefined, .is_final = @intFromBool(stream.final_block), .consumed_bits = stream.consumed_bits };
    head.phase, head.value, head.distance = switch (stream.state) {
        .protocol_header, .end => .{ .member, 0, 0 },
        .block_header => .{ .block, 0, 0 },
        .stored_block => |length| .{ .stored, length, 0 },
        .fixed_block_literal => |byte| .{ .fixed_literal, byte, 0 },
        .fixed_block_match => |match| .{ .fixed_match, match.length, match.distance },
        .dynamic_block_literal => |byte| .{ .dynamic_literal, byte, 0 },
        .dynamic_block_match => |match| .{ .dynamic_match, match.length, match.distance },
        .protocol_footer => .{ .trailer, 0, 0 },
        // It stops only with a symbol in hand.
        .fixed_block, .dynamic_block => unreachable,
    };
    try out.appendSlice(gpa, std.mem.asBytes(&head));
    if (head.phase != .dynamic_literal and head.phase != .dynamic_match) return;
    var lengths: [literal_count + distance_count]u4 = @splat(0);
    findLengths(&stream.lit_dec, lengths[0..literal_count]);
    findLengths(&stream.dst_dec, lengths[literal_count..]);
    for (0..lengths.len / 2) |i| try out.append(gpa, @as(u8, lengths[2 * i + 1]) << 4 | lengths[2 * i]);
}

/// The codes of a Huffman table follow each other, so asking for each gives its lengths.
fn findLengths(decoder: anytype, lengths: []u4) void {
    var code: u16 = 0;
    while (code < 1 << 15) {
        const symbol = decoder.find(@bitReverse(@as(u15, @intCast(code)))) catch return;
        lengths[symbol.value] = symbol.code_bits;
        code += @as(u16, 1) << 15 - symbol.code_bits;
    }
}

/// Its input must stand at the byte where it stood. Only what is referred to is put into the window.
pub fn restore(inflater: *Inflater, saved: []const u8, window: *[window_bytes]u8) Error!void {
    const stream = &inflater.stream;
    var reader: std.Io.Reader = .fixed(saved);
    const head = reader.takeStruct(Head, .little) catch return error.Damaged;
    const is_match = head.phase == .fixed_match or head.phase == .dynamic_match;
    if (head.consumed_bits > 7 or stream.input.bufferedLen() == 0) return error.Damaged;
    if (is_match and (head.value -% 1 >= 258 or head.distance -% 1 >= window_bytes)) return error.Damaged;
    // These take whole bytes, and would leave the bits of one counted against the next.
    if ((head.phase == .member or head.phase == .stored) and head.consumed_bits != 0) return error.Damaged;
    stream.final_block = head.is_final != 0;
    stream.consumed_bits = @intCast(head.consumed_bits);
    stream.state = switch (head.phase) {
        .member => .protocol_header,
        .block => .block_header,
        .stored => .{ .stored_block = head.value },
        .fixed_literal => .{ .fixed_block_literal = @truncate(head.value) },
        .fixed_match => .{ .fixed_block_match = .{ .distance = head.distance, .length = head.value } },
        .dynamic_literal => .{ .dynamic_block_literal = @truncate(head.value) },
        .dynamic_match => .{ .dynamic_block_match = .{ .distance = head.distance, .length = head.value } },
        .trailer => .protocol_footer,
        _ => return error.Damaged,
    };
    if (head.phase == .dynamic_literal or head.phase == .dynamic_match) {
        var lengths: [literal_count + distance_count]u4 = undefined;
        for (reader.take(lengths.len / 2) catch return error.Damaged, 0..) |byte, i| lengths[2 * i ..][0..2].* = .{ @truncate(byte), @intCast(byte >> 4) };
        stream.lit_dec.generate(lengths[0..literal_count]) catch return error.Damaged;
        stream.dst_dec.generate(lengths[literal_count..]) catch return error.Damaged;
    }
    var offset: usize = 0;
    while (reader.bufferedLen() > 0) {
        offset += reader.takeInt(u16, .little) catch return error.Damaged;
        const count = reader.takeInt(u16, .little) catch return error.Damaged;
        if (offset + count > window_bytes or count > reader.bufferedLen()) return error.Damaged;
        reader.readSliceAll(window[offset..][0..count]) catch unreachable;
        offset += count;
    }
}
