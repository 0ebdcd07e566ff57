//! Encodes and decodes the index, as docs/formats.md describes it. Nothing here does I/O.
//!
//! Whatever a file holds is input: decoding gives an error, never a panic.

pub const Block = @import("Block.zig");
pub const Header = @import("Header.zig");
pub const Manifest = @import("Manifest.zig");
pub const Rules = @import("Rules.zig");
pub const Writer = @import("Writer.zig");
pub const cells = @import("cells.zig");
pub const column = @import("column.zig");
pub const entrances = @import("entrances.zig");
pub const image = @import("image.zig");
pub const json = @import("json.zig");
pub const legacy = @import("legacy.zig");
pub const msgpack = @import("msgpack.zig");
pub const placed = @import("placed.zig");
pub const sheet = @import("sheet.zig");
pub const text = @import("text.zig");
pub const Member = @import("row.zig").Member;
pub const tar_block_bytes = @import("row.zig").tar_block_bytes;
pub const Headers = @import("row.zig").Headers;

/// What a shard is. Headers store the numbers.
pub const Container = enum { tar, tokens, zip, gzip };

pub const Format = enum { msgpack, rows, jsonl };

/// Follows a shard's name, in every format.
pub const suffix = ".utix";

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("index_test.zig");
    _ = @import("json_test.zig");
}
