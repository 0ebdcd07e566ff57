//! An index that is wholly in memory.

const Block = @import("Block.zig");
const Header = @import("Header.zig");
const msgpack = @import("msgpack.zig");

/// `header` must have been decoded from `bytes`.
pub fn block(bytes: []const u8, header: *const Header, block_index: u64) msgpack.Error!Block {
    const entry = try header.decodeEntry(bytes[header.entryOffset(block_index)..][0..@sizeOf(Header.Entry)]);
    return header.decodeBlock(entry, block_index, bytes[entry.offset..][0..entry.bytes]);
}

/// Checks every block, and returns the summary.
pub fn verify(bytes: []const u8, header: *const Header) msgpack.Error![]const u8 {
    var directory: msgpack.Decoder = .{ .rest = bytes[header.encodedBytes()..header.blocksOffset()] };
    if (directory.rest[0] != 0xc6 or (try directory.expect(.text)).len != header.blocksOffset() - header.directoryOffset()) return error.Damaged;
    for (0..header.blockCount()) |block_index| _ = try block(bytes, header, block_index);
    const summary = bytes[header.summary_offset..];
    return if (Header.hash(summary) == header.summary_check) summary else error.Damaged;
}
