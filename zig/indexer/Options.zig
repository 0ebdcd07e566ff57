//! What the user asks of a run. The slices must outlive it.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Options = @This();

/// Files, folders and patterns.
inputs: []const []const u8 = &.{},
/// Whether each input is a shard's path as it stands, so that none need be looked at.
is_literal: bool = false,
storage: io.Storage = .{},
out_dir: ?[]const u8 = null,
/// The folder that `out_dir` mirrors. By default, the deepest one that holds all the inputs.
base: ?[]const u8 = null,
part: ?Part = null,
mode: Mode = .update,
/// Whether to inspect a shard that its folder's manifest lists.
ignores_manifest: bool = false,
/// Whether to leave the manifests as they are.
keeps_manifests: bool = false,
format: utix.Format = .msgpack,
// Each of these five that is null stays as it was in the index that a shard has.
key_rule: ?tar.name.Rule = null,
grouping: ?tar.rows.Grouping = null,
meta_rules: ?[]const []const u8 = null,
salvage: ?bool = null,
checksums: ?bool = null,
/// Whether to bring the key indexes up to date afterwards.
keys: bool = false,
backend: io.Loop.Backend = .auto,
/// Requests in flight on each loop.
queue_depth: u32 = queue_depth_default,

/// Enough for the small reads that a 10 Gbit link carries in a millisecond.
pub const queue_depth_default = 64;

pub const Mode = enum {
    /// Index each shard whose index is not current.
    update,
    /// The same, but an index is current whatever options it was made with.
    refresh,
    /// Index every shard.
    force,
    /// Index nothing: report whether a reader could use the index that is there.
    inspect,
    /// Only find the shards. The caller has them indexed elsewhere, and posts what became of them.
    delegate,
};

/// Every `count`th shard, from the one at `index`.
pub const Part = struct {
    index: u32,
    count: u32,

    /// Job arrays count from 0 or from 1. Part N is part 0, so either covers every shard once.
    pub fn init(number: u32, count: u32) ?Part {
        return if (count == 0 or number > count) null else .{ .index = number % count, .count = count };
    }
};

/// Whether an index that is there has a say in the next. The older formats record no options.
pub fn recalls(options: *const Options) bool {
    const is_open = options.key_rule == null or options.grouping == null or options.meta_rules == null or options.salvage == null or options.checksums == null;
    return is_open and options.format == .msgpack and options.mode != .inspect;
}
