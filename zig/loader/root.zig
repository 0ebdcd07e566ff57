//! Rows go in, as numbers or as lists of byte ranges, and come out read, checked and in order.
//!
//! A `Resolver` or a `Script` fills batches and puts them in the `Pipeline`. A `Fetcher` plans,
//! reads and checks each, and the consumer takes them from the `Loader` in the order of filling.

pub const Batch = @import("Batch.zig");
pub const Loader = @import("Loader.zig");
pub const Packs = @import("Packs.zig");
pub const Script = @import("Script.zig");
pub const grouping = @import("grouping.zig");
pub const blend = @import("blend.zig");
pub const Order = @import("order.zig").Order;

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("Buffers.zig");
    _ = @import("Shelves.zig");
    _ = @import("loader_test.zig");
    _ = @import("order_test.zig");
}
