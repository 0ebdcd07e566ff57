//! Inflates with the system's zlib, which is up to three times as fast as the standard library.
//!
//! zlib cannot begin within a block. So it is first given a header that has the same codes.

const std = @import("std");
const State = @import("State.zig");

const Stream = extern struct {
    next_in: ?[*]const u8 = null,
    avail_in: c_uint = 0,
    total_in: c_ulong = 0,
    next_out: ?[*]u8 = null,
    avail_out: c_uint = 0,
    total_out: c_ulong = 0,
    own: [5]?*anyopaque = @splat(null),
    data_type: c_int = 0,
    reserved: [2]c_ulong = @splat(0),
};

const Functions = struct {
    inflateInit2_: *const fn (*Stream, c_int, [*:0]const u8, c_int) callconv(.c) c_int,
    inflateReset2: *const fn (*Stream, c_int) callconv(.c) c_int,
    inflateSetDictionary: *const fn (*Stream, [*]const u8, c_uint) callconv(.c) c_int,
    inflatePrime: *const fn (*Stream, c_int, c_int) callconv(.c) c_int,
    inflate: *const fn (*Stream, c_int) callconv(.c) c_int,
    inflateEnd: *const fn (*Stream) callconv(.c) c_int,
};

const raw_bits = -15;
const gzip_bits = 31;
const trailer_bytes = 8;
const ok = 0;
const stream_end = 1;
const out_of_memory = -4;

var functions: Functions = undefined;
/// Threads that load it at once find the same functions.
var loading: std.atomic.Value(enum(u8) { untried, absent, loaded }) = .init(.untried);

/// A static program has none.
pub fn isPresent() bool {
    if (loading.load(.acquire) == .untried) loading.store(if (load()) .loaded else .absent, .release);
    return loading.load(.acquire) == .loaded;
}

fn load() bool {
    const library = std.c.dlopen("libz.so.1", .{ .NOW = true }) orelse return false;
    inline for (@typeInfo(Functions).@"struct".field_names) |name| @field(functions, name) = @ptrCast(@alignCast(std.c.dlsym(library, name) orelse return false));
    return true;
}

/// As `archive.inflate`.
pub fn inflate(given: []const u8, state: ?*const State, out: *std.Io.Writer) error{OutOfMemory}!void {
    var stream: Stream = .{};
    if (functions.inflateInit2_(&stream, raw_bits, "1", @sizeOf(Stream)) != ok) return error.OutOfMemory;
    defer _ = functions.inflateEnd(&stream);
    var input = given;
    var is_raw = true;
    var has_ended = false;
    if (state) |saved| {
        has_ended = !enter(&stream, saved, &input, out);
        is_raw = saved.head.phase != .member;
    }
    while (out.unusedCapacityLen() > 0) {
        if (has_ended) {
            if (state == null or (is_raw and input.len < trailer_bytes)) return;
            input = input[if (is_raw) trailer_bytes else 0..];
            _ = functions.inflateReset2(&stream, gzip_bits);
            is_raw = false;
        }
        const status = run(&stream, &input, out);
        if (status == out_of_memory) return error.OutOfMemory;
        if (status != ok and status != stream_end) return;
        has_ended = status == stream_end;
    }
}

fn run(stream: *Stream, input: *[]const u8, out: *std.Io.Writer) c_int {
    const given, const room = .{ input.*[0..@min(input.len, 1 << 30)], out.unusedCapacitySlice()[0..@min(out.unusedCapacityLen(), 1 << 30)] };
    stream.next_in, stream.avail_in = .{ given.ptr, @intCast(given.len) };
    stream.next_out, stream.avail_out = .{ room.ptr, @intCast(room.len) };
    const status = functions.inflate(stream, 0);
    input.* = input.*[given.len - stream.avail_in ..];
    out.advance(room.len - stream.avail_out);
    return status;
}

/// Gives what the state has in hand, and readies the stream. False if no deflate data follows.
fn enter(stream: *Stream, state: *const State, input: *[]const u8, out: *std.Io.Writer) bool {
    const head = state.head;
    const first = input.*[0];
    if (head.consumed_bits > 0) input.* = input.*[1..];
    switch (head.phase) {
        .member, .trailer => return false,
        .stored => {
            const count = @min(head.value, input.len, out.unusedCapacityLen());
            out.writeAll(input.*[0..count]) catch unreachable;
            input.* = input.*[count..];
            if (head.is_final != 0) return false;
        },
        .fixed_literal, .dynamic_literal => out.writeByte(@truncate(head.value)) catch {},
        .fixed_match, .dynamic_match => for (0..head.value) |_| out.writeByte(out.buffer[out.end - head.distance]) catch break,
        else => {},
    }
    _ = functions.inflateSetDictionary(stream, out.buffer[out.end - State.window_bytes ..].ptr, State.window_bytes);
    const is_final = @intFromBool(head.is_final != 0);
    if (head.isDynamic()) {
        giveHeader(stream, state, out);
    } else if (head.phase == .fixed_literal or head.phase == .fixed_match) _ = functions.inflatePrime(stream, 3, @as(c_int, is_final) | 1 << 1);
    if (head.consumed_bits > 0) _ = functions.inflatePrime(stream, 8 - head.consumed_bits, first >> @intCast(head.consumed_bits));
    return true;
}

/// A dynamic block's, in which each of the sixteen lengths has a code of four bits.
fn giveHeader(stream: *Stream, state: *const State, out: *std.Io.Writer) void {
    const start_bits = 17 + 3 * 19;
    const bit_count = start_bits + 4 * (State.literal_count + State.distance_count);
    var header: [bit_count / 8 + 1]u8 = @splat(0);
    const counts = (State.literal_count - 257) | (State.distance_count - 1) << 5 | (19 - 4) << 10;
    std.mem.writePackedInt(u17, &header, 0, @as(u17, @intFromBool(state.head.is_final != 0)) | 2 << 1 | counts << 3, .little);
    // The three codes for repeats come first, and are not used.
    for (3..19) |i| std.mem.writePackedInt(u3, &header, 17 + 3 * i, 4, .little);
    for (state.code_lengths, 0..) |length, i| std.mem.writePackedInt(u4, &header, start_bits + 4 * i, @bitReverse(length), .little);
    var bytes: []const u8 = header[0 .. bit_count / 8];
    _ = run(stream, &bytes, out);
    _ = functions.inflatePrime(stream, bit_count % 8, header[bit_count / 8]);
}
