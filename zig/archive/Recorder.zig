//! Finds which bytes of a saved state's window the stream goes on to refer to.
//!
//! Compressed payloads refer to almost none, so their states take some hundred bytes and not 32 KiB.

const std = @import("std");
const Inflater = @import("Inflater.zig");

const State = @import("State.zig");

const Recorder = @This();

const window_bytes = Inflater.window_bytes;
/// No match is this short. So one that begins within so many bytes is still pending after them.
const unseen_bytes_max = 2;
/// A shorter gap costs less than the head of another run.
const gap_bytes_min = 5;

window: [window_bytes]u8 = @splat(0),
is_used: std.bit_set.Array(usize, window_bytes) = .empty,
/// Since the state was saved. Nothing further on can reach its window.
passed_bytes: usize = window_bytes,

/// `before` is all that has been inflated, or at least a window of it.
pub fn begin(recorder: *Recorder, before: []const u8) void {
    const kept = before[before.len -| window_bytes..];
    @memcpy(recorder.window[window_bytes - kept.len ..], kept);
    recorder.is_used = .empty;
    recorder.passed_bytes = 0;
}

pub fn isComplete(recorder: *const Recorder) bool {
    return recorder.passed_bytes >= window_bytes;
}

/// In the place of the inflater's own `step`.
pub fn step(recorder: *Recorder, inflater: *Inflater, out: *std.Io.Writer, count: usize) Inflater.Error!void {
    if (recorder.isComplete()) return inflater.step(out, count);
    const end = out.end + count;
    recorder.note(inflater.pending());
    while (out.end < end and !recorder.isComplete() and !inflater.hasEnded()) {
        const before = out.end;
        try inflater.step(out, @min(end - out.end, @as(usize, inflater.pending().length) + unseen_bytes_max));
        recorder.passed_bytes += out.end - before;
        recorder.note(inflater.pending());
    }
}

inline fn note(recorder: *Recorder, match: Inflater.Match) void {
    if (match.distance == 0) return;
    const next = window_bytes + recorder.passed_bytes - match.distance;
    const start = next -| unseen_bytes_max;
    if (start < window_bytes) recorder.is_used.setRangeValue(.{ .start = start, .end = @min(window_bytes, next + match.length) }, true);
}

/// Appends the runs of the state's window.
pub fn finish(recorder: *Recorder, gpa: std.mem.Allocator, out: *std.ArrayList(u8)) error{OutOfMemory}!void {
    var used = recorder.is_used.iterator(.{});
    var next = used.next();
    var done: usize = 0;
    while (next) |start| {
        var end = start + 1;
        next = used.next();
        while (next != null and next.? - end < gap_bytes_min) : (next = used.next()) end = next.? + 1;
        try State.encodeRun(gpa, out, start - done, recorder.window[start..end]);
        done = end;
    }
    recorder.passed_bytes = window_bytes;
}

test "a stream can be entered after any byte, with only the bytes that it refers to" {
    const gpa = std.testing.allocator;
    var prng: std.Random.DefaultPrng = .init(1);
    const plain = try gpa.alloc(u8, 150_000);
    defer gpa.free(plain);
    for (plain, 0..) |*byte, i| byte.* = if (i / 20_000 % 2 == 0) "ultar"[prng.random().uintLessThan(usize, 5)] else prng.random().int(u8);
    var packed_bytes: std.Io.Writer.Allocating = try .initCapacity(gpa, 1024);
    defer packed_bytes.deinit();
    const buffer = try gpa.alloc(u8, 2 * (plain.len + window_bytes));
    defer gpa.free(buffer);
    const compressor = try gpa.create(std.compress.flate.Compress);
    defer gpa.destroy(compressor);
    compressor.* = try .init(&packed_bytes.writer, buffer, .gzip, .default);
    try compressor.writer.writeAll(plain);
    try compressor.finish();

    for ([_]usize{ 1, 5_000, 19_999, 30_001, 47_123, 100_000 }) |offset| {
        var input: std.Io.Reader = .fixed(packed_bytes.written());
        var inflater: Inflater = .init(&input, .gzip);
        var out: std.Io.Writer = .fixed(buffer);
        try inflater.fill(&out, offset);
        var saved: std.ArrayList(u8) = .empty;
        defer saved.deinit(gpa);
        try inflater.save(gpa, &saved);
        const rest = input.buffered();
        var recorder: Recorder = .{};
        recorder.begin(out.buffered());
        while (!recorder.isComplete()) try recorder.step(&inflater, &out, 1000);
        try recorder.finish(gpa, &saved);

        @memset(buffer, 0xaa);
        const found = try @import("root.zig").inflate(rest, saved.items, buffer[0 .. window_bytes + plain.len - offset]);
        try std.testing.expectEqualSlices(u8, plain[offset..], found);
    }
}
