//! Finds shards and indexes them: which bytes to read next, for many shards at once.
//!
//! A `Run` has a `Worker` for each core. A worker has a `Job` for each shard that it has in hand,
//! a job has a `Scan`, and a scan has a `Scout` for each place from which it follows headers.

pub const Options = @import("Options.zig");
pub const Report = @import("Report.zig");
pub const Run = @import("Run.zig");
pub const Shape = @import("Shape.zig");
pub const Summary = @import("Summary.zig");
pub const Worker = @import("Worker.zig");
pub const metadata = @import("metadata.zig");
pub const pattern = @import("pattern.zig");
pub const isOurs = @import("discovery.zig").isOurs;
pub const Shard = @import("discovery.zig").Shard;

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("Pages.zig");
    _ = @import("Walk.zig");
    _ = @import("corpus_test.zig");
    _ = @import("pattern.zig");
    _ = @import("ranges.zig");
    _ = @import("worker_test.zig");
}
