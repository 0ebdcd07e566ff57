//! Damaged manifests, through decoding and the search for each name.

const Manifest = @import("utix").Manifest;
const Catalog = @import("catalog").Catalog;
const Case = @import("../Case.zig");
const mutate = @import("mutate.zig");

pub fn run(case: *Case) !bool {
    var builder: Manifest.Builder = .{};
    for (0..case.below(if (case.oneIn(16)) 300 else 6)) |i| {
        const facts: Manifest.Facts = .{ .bytes = mutate.number(case), .row_count = case.below(1000), .digest = case.random.int(u64) };
        try builder.add(case.arena, try case.arena.print("{d:0>3}.tar", .{i}), facts);
    }
    const bytes = try mutate.sheet(case, try builder.encode(case.arena));
    const manifest = Manifest.decode(bytes) catch return false;
    case.allow(.{ .fixed_bytes = 8 << 10, .input_bytes = bytes.len });
    var catalog: Catalog = .init(case.heap.allocator());
    defer catalog.deinit();
    for (0..manifest.shards.name.ends.count) |i| {
        const facts = manifest.find(manifest.shards.name.get(i)) orelse continue;
        catalog.add(.{ .paths = "a\x00", .index_paths = "b\x00", .facts = &.{facts}, .fields = null }) catch return false;
    }
    return true;
}
