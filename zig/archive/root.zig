//! Deflate that can be entered anywhere, and zip's records. Nothing here does I/O.
//!
//! The inflating itself is the standard library's.

pub const Inflater = @import("Inflater.zig");
pub const Recorder = @import("Recorder.zig");
pub const zip = @import("zip.zig");

/// A packed member is unpacked in memory.
pub const member_bytes_max = 16 << 30;

pub fn isGzip(head: []const u8) bool {
    return @import("std").mem.startsWith(u8, head, "\x1f\x8b\x08");
}

/// No deflate stream of this size unpacks to more.
pub fn unpackedBytesMax(packed_bytes: u64) u64 {
    return 1032 *| (packed_bytes +| 1);
}

test {
    @import("std").testing.refAllDecls(@This());
}
