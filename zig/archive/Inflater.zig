//! An inflater whose state can be saved after any byte, and taken up again from there.

const std = @import("std");
const flate = std.compress.flate;

const State = @import("State.zig");

const Inflater = @This();

stream: flate.Decompress,

pub const window_bytes = State.window_bytes;
pub const Error = error{Damaged};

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
    var state: State = .{ .head = .{ .phase = undefined, .is_final = @intFromBool(stream.final_block), .consumed_bits = stream.consumed_bits } };
    const head = &state.head;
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
    if (head.isDynamic()) {
        findLengths(&stream.lit_dec, state.code_lengths[0..State.literal_count]);
        findLengths(&stream.dst_dec, state.code_lengths[State.literal_count..]);
    }
    try state.encode(gpa, out);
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

/// Its input must stand at the byte where it stood, and have that.
pub fn restore(inflater: *Inflater, state: *const State) Error!void {
    const stream, const head = .{ &inflater.stream, state.head };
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
    if (!head.isDynamic()) return;
    stream.lit_dec.generate(state.code_lengths[0..State.literal_count]) catch return error.Damaged;
    stream.dst_dec.generate(state.code_lengths[State.literal_count..]) catch return error.Damaged;
}
