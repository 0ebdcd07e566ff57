//! The key index: which row of which shard has a key. It is built from the indexes alone.
//!
//! A `List` names immutable segments, each in the `Layout` of a hash table on disk. `update` brings
//! a folder's up to date, and a `Finder` looks keys up in those of any number of folders.

pub const Finder = @import("Finder.zig");
pub const Layout = @import("Layout.zig");
pub const List = @import("List.zig");
pub const Update = @import("Update.zig");
pub const Progress = @import("segment.zig").Progress;

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("Slots.zig");
    _ = @import("keys_test.zig");
}
