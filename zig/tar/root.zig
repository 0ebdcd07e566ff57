//! Header bytes in, members and rows out. Nothing here does I/O.

pub const header = @import("header.zig");
pub const limits = @import("limits.zig");
pub const name = @import("name.zig");
pub const rows = @import("rows.zig");
pub const scanner = @import("scanner.zig");
pub const sniff = @import("sniff.zig");
pub const Log = @import("Log.zig");
pub const Tally = @import("Tally.zig");
pub const TestArchive = @import("TestArchive.zig");

pub const block_bytes = header.block_bytes;
pub const printable = name.printable;

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("rows_test.zig");
    _ = @import("scanner_test.zig");
    _ = @import("RecordBuffer.zig");
}
