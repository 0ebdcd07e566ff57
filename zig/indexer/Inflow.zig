//! Gives a gzip file's bytes unpacked and checked, and notes entrances on the way.
//!
//! It inflates no further than it is asked to, so that an entrance can lie right before a member.

const std = @import("std");
const archive = @import("archive");
const io = @import("io");
const utix = @import("utix");
const Input = @import("Input.zig");
const Reading = @import("Reading.zig");
const Unpacked = @import("Unpacked.zig");

const Inflow = @This();

found: *Unpacked,
input: Input,
reader: std.Io.Reader,
/// Why `reader` has failed, if it has.
failure: ?Reading.Error = null,
inflater: archive.Inflater,
recorder: archive.Recorder = .{},
/// It holds a window, and all that has not been passed.
out: std.Io.Writer = .fixed(&.{}),
passed_bytes: usize = 0,
/// Of all that has been inflated, and of the gzip member in hand.
total_bytes: u64 = 0,
member_bytes: u32 = 0,
member_checksum: u32 = 0,
has_ended: bool = false,
/// Where the latest entrance's state starts, and what the one before it took.
state_offset: usize = 0,
state_bytes: usize = 0,
reader_buffer: [64 * 1024]u8 = undefined,

/// A row at random is inflated from the entrance before it. Text has the large states, and so the far ones.
const distance_bytes_max = 1 << 20;
const packed_distance_bytes_min = 32 * 1024;
/// Before members, entrances come as often as keeps the states under this share of the file.
const state_share = 64;
pub const step_bytes_max = 128 * 1024;

/// It must not move afterwards.
pub fn init(inflow: *Inflow, reading: *Reading, file: *const Reading.File, found: *Unpacked) Reading.Error!void {
    inflow.* = .{
        .found = found,
        .input = .init(reading, file, 0, file.bytes()),
        .reader = .{ .vtable = &.{ .stream = supply }, .buffer = &inflow.reader_buffer, .seek = 0, .end = 0 },
        .inflater = .init(&inflow.reader, .gzip),
    };
    try inflow.addEntrance();
}

pub fn deinit(inflow: *Inflow) void {
    inflow.input.deinit();
    inflow.input.reading.context.gpa.free(inflow.out.buffer);
}

/// The next bytes, valid until the next call. They are fewer than `count` only at the end.
pub fn peek(inflow: *Inflow, count: usize) Reading.Error![]const u8 {
    while (inflow.out.end - inflow.passed_bytes < count and !inflow.has_ended) {
        try inflow.inflate(@min(step_bytes_max, count - (inflow.out.end - inflow.passed_bytes)));
    }
    return inflow.out.buffered()[inflow.passed_bytes..][0..@min(count, inflow.out.end - inflow.passed_bytes)];
}

pub fn toss(inflow: *Inflow, count: usize) void {
    inflow.passed_bytes += count;
}

/// Call it where a member starts.
pub fn offerEntrance(inflow: *Inflow) Reading.Error!void {
    const distance_bytes = inflow.position() - inflow.found.entrances.last().?.start;
    const is_due = distance_bytes >= @max(packed_distance_bytes_min, state_share * inflow.state_bytes);
    if (is_due and inflow.recorder.isComplete() and !inflow.has_ended) try inflow.addEntrance();
}

/// After the last byte.
pub fn finish(inflow: *Inflow) Reading.Error!void {
    if (!inflow.recorder.isComplete()) try inflow.finishState();
    inflow.found.entrances.lastPtr().?.stop = inflow.position();
    for (inflow.found.entrances.items) |*entrance| entrance.state_distance = inflow.found.states.items.len - entrance.state_distance;
}

/// In the file.
pub fn position(inflow: *const Inflow) u64 {
    return inflow.input.position - inflow.reader.bufferedLen();
}

fn inflate(inflow: *Inflow, count: usize) Reading.Error!void {
    if (inflow.total_bytes - inflow.found.entrances.last().?.offset >= distance_bytes_max) try inflow.addEntrance();
    try inflow.makeRoom(count);
    const start = inflow.out.end;
    const was_recording = !inflow.recorder.isComplete();
    inflow.recorder.step(&inflow.inflater, &inflow.out, count) catch return inflow.failAsDamaged();
    const fresh = inflow.out.buffered()[start..];
    inflow.total_bytes += fresh.len;
    inflow.member_bytes +%= @truncate(fresh.len);
    inflow.member_checksum = io.crc32.of(fresh, inflow.member_checksum);
    if (was_recording and inflow.recorder.isComplete()) try inflow.finishState();
    if (inflow.inflater.hasEnded()) try inflow.endMember();
}

fn makeRoom(inflow: *Inflow, count: usize) error{OutOfMemory}!void {
    const out = &inflow.out;
    if (out.unusedCapacityLen() >= count) return;
    const dropped_bytes = @min(inflow.passed_bytes, out.end -| archive.Inflater.window_bytes);
    @memmove(out.buffer[0 .. out.end - dropped_bytes], out.buffer[dropped_bytes..out.end]);
    out.end -= dropped_bytes;
    inflow.passed_bytes -= dropped_bytes;
    if (out.unusedCapacityLen() < count + step_bytes_max) out.buffer = try inflow.input.reading.context.gpa.realloc(out.buffer, 2 * (out.end + count + step_bytes_max));
}

fn endMember(inflow: *Inflow) Reading.Error!void {
    const trailer = inflow.inflater.stream.container_metadata.gzip;
    if (trailer.crc != inflow.member_checksum or trailer.count != inflow.member_bytes) return inflow.fail("the gzip data before it fails its checksum");
    inflow.member_bytes = 0;
    inflow.member_checksum = 0;
    if (archive.isGzip(inflow.reader.peek(3) catch "")) return inflow.inflater.beginMember();
    // A tape, or `tar -z` into a pipe, pads the file with zeros.
    while (inflow.reader.peekGreedy(1)) |rest| : (inflow.reader.tossBuffered()) {
        if (!std.mem.allEqual(u8, rest, 0)) return inflow.fail("something else follows the gzip data");
    } else |_| if (inflow.failure) |err| return err;
    inflow.has_ended = true;
}

fn addEntrance(inflow: *Inflow) Reading.Error!void {
    const found = inflow.found;
    const gpa = inflow.input.reading.context.gpa;
    // The inflater looks at four bytes at a time.
    if (found.entrances.lastPtr()) |last| last.stop = @min(inflow.position() + 4, inflow.input.end);
    inflow.state_offset = found.states.items.len;
    try found.entrances.append(gpa, .{ .offset = inflow.total_bytes, .start = inflow.position(), .stop = 0, .packed_bytes = 0, .state_distance = inflow.state_offset });
    try inflow.inflater.save(gpa, &found.states);
    inflow.recorder.begin(inflow.out.buffered());
}

fn finishState(inflow: *Inflow) Reading.Error!void {
    const found = inflow.found;
    try inflow.recorder.finish(inflow.input.reading.context.gpa, &found.states);
    const state = found.states.items[inflow.state_offset..];
    inflow.state_bytes = state.len;
    found.entrances.lastPtr().?.packed_bytes = state.len;
    found.entrances.lastPtr().?.state_check = utix.cells.check(state);
}

fn supply(reader: *std.Io.Reader, writer: *std.Io.Writer, limit: std.Io.Limit) std.Io.Reader.StreamError!usize {
    const inflow: *Inflow = @alignCast(@fieldParentPtr("reader", reader));
    const rest = inflow.input.peek() catch |err| {
        inflow.failure = err;
        return error.ReadFailed;
    };
    if (rest.len == 0) return error.EndOfStream;
    const count = try writer.write(limit.sliceConst(rest));
    inflow.input.toss(count);
    return count;
}

fn failAsDamaged(inflow: *Inflow) Reading.Error {
    if (inflow.failure) |err| return err;
    return if (inflow.input.end - inflow.position() < 8) inflow.fail("the gzip data is cut short") else inflow.fail("the gzip data is damaged");
}

fn fail(inflow: *Inflow, comptime cause: []const u8) error{Failed} {
    return inflow.input.reading.fail(inflow.input.file, inflow.position(), "at byte {d}, " ++ cause ++ "; fetch or write the shard again", .{inflow.position()});
}
