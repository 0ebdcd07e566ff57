//! Damaged zstd frames that have passed their check, through the joining of pieces.

const std = @import("std");
const loader = @import("loader");
const Source = @import("catalog").Source;
const Case = @import("../Case.zig");
const mutate = @import("mutate.zig");

/// Generated text and runs, compressed by libzstd. Between them they have one and four streams of
/// literals, predefined and stored tables, and blocks that use the tables of the block before.
const frames: []const []const u8 = &.{
    @embedFile("frames/short.zst"),
    @embedFile("frames/prose.zst"),
    @embedFile("frames/runs.zst"),
    @embedFile("frames/letters.zst"),
    @embedFile("frames/blocks.zst"),
};

pub fn run(case: *Case) !bool {
    const sound = case.pick([]const u8, frames);
    // All are single segments, whose size follows the descriptor.
    var raw_bytes: u32 = if (sound[4] >> 6 == 0) sound[5] else 256 + @as(u32, std.mem.readInt(u16, sound[5..7], .little));
    var frame = try case.arena.dupe(u8, sound);
    const is_sound = case.oneIn(64);
    if (!is_sound) for (0..mutate.rounds(case)) |_| switch (case.below(16)) {
        0 => raw_bytes = @intCast(1 + mutate.number(case) % (1 << 18)),
        7 => frame = try std.mem.concat(case.arena, u8, &.{ try bulk(case), frame }),
        // Headers and tables come first, and most of a frame is bit streams.
        1...6 => mutate.inPlace(case, frame[0..@min(frame.len, 48)]),
        else => frame = try mutate.bytes(case, frame),
    };
    case.allow(.{ .fixed_bytes = (256 << 10) + 2 * raw_bytes, .input_bytes = frame.len });

    const gpa = case.heap.allocator();
    const pack: Source = .{ .path = "a.pack" };
    var batch: loader.Batch = .{};
    defer batch.deinit(gpa);
    const skipped_bytes: u32 = if (case.oneIn(4)) @intCast(case.below(raw_bytes)) else 0;
    try batch.addPiece(gpa, &pack, .{ .pack = 0, .offset = 0, .stored_bytes = @intCast(frame.len), .raw_bytes = raw_bytes, .check = 0 }, skipped_bytes);
    try batch.addEntry(gpa, "bin", raw_bytes - skipped_bytes);
    try batch.finishRow(gpa, .{ "a", "" }, 0);
    batch.pieces.items[0].stored = frame;
    try loader.Packs.assemble(gpa, &batch);
    const is_accepted = batch.rows.items[0].failure == 0;
    Case.expect(is_accepted or !is_sound, "a sound frame is refused", .{});
    return is_accepted;
}

/// A frame of raw and repeated bytes, which may fill the room for the output or overrun it.
fn bulk(case: *Case) ![]const u8 {
    var frame: std.ArrayList(u8) = .empty;
    try frame.appendSlice(case.arena, "\x28\xb5\x2f\xfd\x00\x38");
    var left_count = 1 + case.below(3);
    while (left_count > 0) : (left_count -= 1) {
        const is_raw = case.oneIn(2);
        const size: u21 = @intCast(if (case.oneIn(2)) (128 << 10) - case.below(2) else case.below(4000));
        const header: std.compress.zstd.Decompress.Frame.Zstandard.Block.Header = .{ .last = left_count == 1, .type = if (is_raw) .raw else .rle, .size = size };
        try frame.appendSlice(case.arena, std.mem.asBytes(&header)[0..3]);
        try frame.appendNTimes(case.arena, 'a', if (is_raw) size else 1);
    }
    return frame.items;
}
