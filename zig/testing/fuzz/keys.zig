//! Damaged lists and segments of the key index, through the finder.

const std = @import("std");
const Catalog = @import("catalog").Catalog;
const Layout = @import("keys").Layout;
const utix = @import("utix");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");
const finding = @import("../finding.zig");
const indexing = @import("../indexing.zig");
const mutate = @import("mutate.zig");

pub fn run(case: *Case) !bool {
    const shards = try case.arena.alloc(Shard, 1 + case.below(3));
    var catalog: Catalog = .init(case.arena);
    for (shards, 'a'..) |*shard, name| {
        shard.* = try .create(case, @intCast(name));
        const index = try indexing.indexOf(case, shard.*, .msgpack);
        const header: utix.Header = try .decode(index, index.len);
        try catalog.append(.{ .index_path = shard.index_path, .rows = .{ .count = header.row_count, .digest = header.digest } });
    }
    var key_index = try finding.write(case, &catalog, shards);
    var demand: finding.Demand = .no_wrong_row;
    if (key_index.segments.len == 0 or case.oneIn(2)) key_index.list = try mutate.sheet(case, key_index.list) else {
        const segment = case.pick(finding.Segment, key_index.segments);
        const bytes = case.storage.get(segment.path).?;
        for (0..mutate.rounds(case)) |_| mutate.inPlace(case, bytes[@sizeOf(Layout.Header)..]);
        if (case.oneIn(4)) demand = .every_row else try repair(case, segment.layout, bytes);
        if (case.oneIn(16)) try case.storage.put(segment.path, &.{bytes[0..case.below(bytes.len)]});
    }
    // The table of the finder's cache of buckets is at most 3 MiB.
    case.allow(.{ .fixed_bytes = 4 << 20, .input_bytes = key_index.list.len });
    return finding.search(case, &catalog, shards, key_index.list, demand);
}

fn repair(case: *Case, layout: Layout, bytes: []u8) !void {
    const entries = try case.arena.alloc(Layout.Entry, layout.row_count);
    @memcpy(std.mem.sliceAsBytes(entries), bytes[Layout.entryOffset(0)..layout.bucketOffset(0)]);
    for (std.mem.bytesAsSlice(Layout.Bucket, bytes[layout.bucketOffset(0)..]), 0..) |*bucket, bucket_index| {
        if (bucket.start +| bucket.count <= entries.len) bucket.check = layout.checkOf(bucket_index, entries[bucket.start..][0..bucket.count]);
    }
}
