//! What all the jobs of one worker share.

const std = @import("std");
const io = @import("io");
const utix = @import("utix");
const Options = @import("Options.zig");
const Pages = @import("Pages.zig");
const Slabs = @import("Slabs.zig");

gpa: std.mem.Allocator,
options: *const Options,
rules: utix.Rules,
tuning: Tuning = .{},
progress: *Progress,
loop: io.Loop,
pages: Pages,
slabs: Slabs.Pool = .empty,
/// The buffer in which an index was last verified. Fresh pages would cost more than the verifying.
spare: []u8 = &.{},

pub fn dropSpare(context: *@This()) void {
    if (context.spare.len > 0) io.memory.unmap(context.spare);
    context.spare = &.{};
}

/// These change how a shard is read and never what is found, which tests show by varying them.
pub const Tuning = struct {
    /// The largest read. It fits in the CPU's cache, and costs little more than its bytes.
    slab_bytes: u64 = 128 * 1024,
    /// The same for a store, where a request costs far more.
    slab_bytes_remote: u64 = 4 << 20,
    /// Finding a first header takes about one stride of reading, so a stretch this long wastes
    /// a fiftieth of its bytes.
    stretch_strides_min: u64 = 48,
    /// Split even where members are small.
    splits_dense: bool = false,
};

/// Counters for all workers, which any thread may read.
pub const Progress = struct {
    /// The shards that have been handed to a worker.
    claimed_count: std.atomic.Value(usize) = .init(0),
    finished_count: std.atomic.Value(usize) = .init(0),
    row_count: std.atomic.Value(u64) = .init(0),
    /// Bytes of shards that scans have passed, whether or not they read them.
    covered_bytes: std.atomic.Value(u64) = .init(0),
    /// The share of the unfinished scans that is done, in millionths of a shard.
    partial_millionths: std.atomic.Value(u64) = .init(0),
    cancelled: std.atomic.Value(bool) = .init(false),
};
