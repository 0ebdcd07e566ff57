//! What an inflater needs to go on in the middle of a stream. docs/formats.md describes its bytes.

const std = @import("std");

const State = @This();

head: Head,
/// In a dynamic block, those of the literals and then those of the distances.
code_lengths: [literal_count + distance_count]u4 = @splat(0),

pub const window_bytes = std.compress.flate.history_len;
pub const literal_count = 286;
pub const distance_count = 30;

/// What comes next. Indexes store the numbers.
pub const Phase = enum(u8) { member, block, stored, fixed_literal, fixed_match, dynamic_literal, dynamic_match, trailer, _ };

pub const Head = extern struct {
    phase: Phase,
    is_final: u8,
    consumed_bits: u16,
    /// A length, or a literal.
    value: u16 = 0,
    distance: u16 = 0,

    pub fn isDynamic(head: Head) bool {
        return head.phase == .dynamic_literal or head.phase == .dynamic_match;
    }

    pub fn isMatch(head: Head) bool {
        return head.phase == .fixed_match or head.phase == .dynamic_match;
    }
};

/// The runs of its window are to follow.
pub fn encode(state: *const State, gpa: std.mem.Allocator, out: *std.ArrayList(u8)) error{OutOfMemory}!void {
    try out.appendSlice(gpa, std.mem.asBytes(&state.head));
    const lengths = &state.code_lengths;
    if (state.head.isDynamic()) for (0..lengths.len / 2) |i| try out.append(gpa, @as(u8, lengths[2 * i + 1]) << 4 | lengths[2 * i]);
}

/// `gap_bytes` is its distance from the run before.
pub fn encodeRun(gpa: std.mem.Allocator, out: *std.ArrayList(u8), gap_bytes: usize, run: []const u8) error{OutOfMemory}!void {
    try out.appendSlice(gpa, std.mem.asBytes(&[2]u16{ @intCast(gap_bytes), @intCast(run.len) }));
    try out.appendSlice(gpa, run);
}

/// What nothing refers to is left zero in the window.
pub fn decode(bytes: []const u8, window: *[window_bytes]u8) error{Damaged}!State {
    var reader: std.Io.Reader = .fixed(bytes);
    var state: State = .{ .head = reader.takeStruct(Head, .little) catch return error.Damaged };
    const head = state.head;
    if (head.consumed_bits > 7 or @backingInt(head.phase) > @backingInt(Phase.trailer)) return error.Damaged;
    if (head.isMatch() and (head.value -% 1 >= 258 or head.distance -% 1 >= window_bytes)) return error.Damaged;
    // These take whole bytes, and would leave the bits of one counted against the next.
    if ((head.phase == .member or head.phase == .stored) and head.consumed_bits != 0) return error.Damaged;
    if (head.isDynamic()) for (reader.take(state.code_lengths.len / 2) catch return error.Damaged, 0..) |byte, i| {
        state.code_lengths[2 * i ..][0..2].* = .{ @truncate(byte), @intCast(byte >> 4) };
    };
    @memset(window, 0);
    var offset: usize = 0;
    while (reader.bufferedLen() > 0) {
        offset += reader.takeInt(u16, .little) catch return error.Damaged;
        const count = reader.takeInt(u16, .little) catch return error.Damaged;
        if (offset + count > window_bytes or count > reader.bufferedLen()) return error.Damaged;
        reader.readSliceAll(window[offset..][0..count]) catch unreachable;
        offset += count;
    }
    return state;
}
