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
grouping: tar.rows.Grouping = .key,
meta_rules: []const []const u8 = &.{},
salvage: bool = false,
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

/// Covers what shapes an index, so that a change to any of it leads to a new scan.
pub fn fingerprint(options: *const Options, rules: utix.Rules) u64 {
    var hasher: std.hash.Wyhash = .init(0);
    hasher.update(&.{ @backingInt(options.format), @backingInt(options.grouping), @intFromBool(options.salvage) });
    for (rules.rules) |rule| {
        hasher.update(rule.field);
        for (rule.queries) |query| for ([_][]const u8{ "\x00", query }) |piece| hasher.update(piece);
        hasher.update("\x00\x00");
    }
    return hasher.final();
}
