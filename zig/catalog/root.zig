//! Shards in order, and the one reader of their indexes. Nothing here reads a payload.

pub const Catalog = @import("Catalog.zig");
pub const Cursor = @import("Cursor.zig");
pub const Problem = @import("Problem.zig");
pub const Failure = @import("Failure.zig");
pub const IndexCache = @import("IndexCache.zig");
pub const Listing = @import("Listing.zig");
pub const Reader = @import("Reader.zig");
pub const Source = @import("Source.zig");

test {
    @import("std").testing.refAllDecls(@This());
}
