//! Deflate that can be entered anywhere, and zip's records. Nothing here does I/O.
//!
//! The inflating itself is the standard library's, or zlib's.

const std = @import("std");
const State = @import("State.zig");
const zlib = @import("zlib.zig");

pub const Inflater = @import("Inflater.zig");
pub const Recorder = @import("Recorder.zig");
pub const zip = @import("zip.zig");

/// A packed member is unpacked in memory.
pub const member_bytes_max = 16 << 30;

pub fn isGzip(head: []const u8) bool {
    return std.mem.startsWith(u8, head, "\x1f\x8b\x08");
}

/// Fills `buffer` from raw deflate data, or from gzip data that follows a saved state; for that, its first
/// window's worth is not filled. Returns what it has made, which stops early where the data is damaged.
pub fn inflate(input: []const u8, saved: ?[]const u8, buffer: []u8) error{OutOfMemory}![]u8 {
    const start: usize = if (saved == null) 0 else State.window_bytes;
    if (input.len == 0) return &.{};
    const state: ?State = if (saved) |bytes| State.decode(bytes, buffer[0..State.window_bytes]) catch return &.{} else null;
    var out: std.Io.Writer = .fixed(buffer);
    out.end = start;
    if (zlib.isPresent()) {
        try zlib.inflate(input, if (state) |*present| present else null, &out);
    } else {
        var reader: std.Io.Reader = .fixed(input);
        var inflater: Inflater = .init(&reader, if (state == null) .raw else .gzip);
        if (state) |*present| inflater.restore(present) catch return &.{};
        inflater.fill(&out, buffer.len - start) catch {};
    }
    return out.buffered()[start..];
}

/// No deflate stream of this size unpacks to more.
pub fn unpackedBytesMax(packed_bytes: u64) u64 {
    return 1032 *| (packed_bytes +| 1);
}

test {
    std.testing.refAllDecls(@This());
}
