//! Something that happens to a run from outside, at a step that the seed chooses.

const io = @import("io");
const Case = @import("Case.zig");
const Shard = @import("Shard.zig");
const Upset = @This();

case: *Case,
kind: Kind,
shard: *const Shard,
event: io.Simulator.Event,
has_happened: bool = false,
/// What `replace` has put in the shard's place. It has the same size.
replacement: Shard = undefined,

pub const Kind = enum { truncate, append, replace, remove, truncate_index, damage_index, remove_index };

pub fn init(case: *Case, shards: []const Shard, kinds: []const Kind) Upset {
    return .{
        .case = case,
        .kind = case.pick(Kind, kinds),
        .shard = &shards[case.below(shards.len)],
        .event = .{ .step_count = case.below(10 * shards.len), .callback = onEvent },
    };
}

pub fn hasHit(upset: *const Upset, shard: *const Shard) bool {
    return upset.has_happened and upset.shard == shard;
}

fn onEvent(event: *io.Simulator.Event) void {
    const upset: *Upset = @fieldParentPtr("event", event);
    upset.has_happened = true;
    upset.happen() catch @panic("the harness is out of memory");
}

fn happen(upset: *Upset) !void {
    const case = upset.case;
    const storage = &case.storage;
    const shard = upset.shard;
    const index = storage.get(shard.index_path) orelse @constCast("");
    switch (upset.kind) {
        .truncate => try storage.put(shard.path, &.{shard.bytes[0..case.below(shard.bytes.len)]}),
        .append => try storage.put(shard.path, &.{ shard.bytes, shard.bytes }),
        .replace => {
            upset.replacement = try .init(case.arena, shard.path[0], shard.seed, 'r');
            storage.remove(shard.path);
            try storage.put(shard.path, &.{upset.replacement.bytes});
        },
        .remove => storage.remove(shard.path),
        .truncate_index => try storage.put(shard.index_path, &.{index[0..case.below(index.len + 1)]}),
        .damage_index => if (index.len > 0) {
            index[case.below(index.len)] ^= @as(u8, 1) << case.random.int(u3);
        },
        .remove_index => storage.remove(shard.index_path),
    }
}
