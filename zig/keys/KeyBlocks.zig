//! Keeps the keys of index blocks without the rest, which makes comparing one several times quicker.

const std = @import("std");
const Allocator = std.mem.Allocator;
const utix = @import("utix");
const Catalog = @import("catalog").Catalog;
const Slots = @import("Slots.zig");
const KeyBlocks = @This();

cache: Slots,
/// For each source, the number of its first block among those of all.
first_blocks: []u64,

/// Opens a page. The prefix follows, then the suffixes, and then, unless they all have one
/// length, a u32 for where each starts and one for the end.
const Head = extern struct { prefix_bytes: u32, suffix_bytes: u32, starts_offset: u64 };

pub fn init(gpa: Allocator, catalog: *const Catalog, bytes_max: u64) Allocator.Error!KeyBlocks {
    var blocks: KeyBlocks = .{ .cache = .{ .bytes_max = bytes_max }, .first_blocks = try gpa.alloc(u64, catalog.sources.items.len) };
    errdefer gpa.free(blocks.first_blocks);
    var count: u64 = 0;
    for (blocks.first_blocks, catalog.sources.items) |*first, source| {
        first.* = count;
        count += (source.rows.?.count + utix.Block.row_count_max - 1) / utix.Block.row_count_max;
    }
    try blocks.cache.reset(gpa, count);
    return blocks;
}

pub fn deinit(blocks: *KeyBlocks, gpa: Allocator) void {
    blocks.cache.deinit(gpa);
    gpa.free(blocks.first_blocks);
}

/// Whether a row has this key; null if its block is not here.
pub fn hasKey(blocks: *const KeyBlocks, place: Catalog.Place, key: []const u8) ?bool {
    const words = blocks.cache.get(blocks.numberOf(place)) orelse return null;
    const head: *const Head = @ptrCast(words.ptr);
    const text = std.mem.sliceAsBytes(words)[@sizeOf(Head)..];
    const row_index = place.row_index % utix.Block.row_count_max;
    // This is about where the key lies, so the two misses of the CPU's cache overlap.
    @prefetch(text.ptr + row_index * text.len / utix.Block.row_count_max, .{});
    const suffix = if (head.starts_offset == 0) text[head.prefix_bytes + row_index * head.suffix_bytes ..][0..head.suffix_bytes] else suffix: {
        const starts: []const u32 = @ptrCast(words[head.starts_offset..]);
        break :suffix text[head.prefix_bytes..][starts[row_index]..starts[row_index + 1]];
    };
    return std.mem.eql(u8, std.mem.cutPrefix(u8, key, text[0..head.prefix_bytes]) orelse return false, suffix);
}

/// Keeps the keys of the block that holds a row, at least until the next call.
pub fn put(blocks: *KeyBlocks, gpa: Allocator, place: Catalog.Place, block: *const utix.Block) Allocator.Error!void {
    if (blocks.cache.get(blocks.numberOf(place)) != null) return;
    const prefix = block.rows.key_prefix.bytes;
    const suffixes = &block.rows.key_suffix;
    const suffix_bytes = suffixes.ends.get(0);
    const is_even = for (0..block.rowCount()) |i| {
        if (suffixes.ends.get(i) != (i + 1) * suffix_bytes) break false;
    } else true;

    const text_words = (@sizeOf(Head) + prefix.len + suffixes.bytes.len + 7) / 8;
    const words = try gpa.alloc(u64, text_words + if (is_even) 0 else block.rowCount() / 2 + 1);
    const head: *Head = @ptrCast(words.ptr);
    head.* = .{ .prefix_bytes = @intCast(prefix.len), .suffix_bytes = @intCast(suffix_bytes), .starts_offset = if (is_even) 0 else text_words };
    const text = std.mem.sliceAsBytes(words)[@sizeOf(Head)..];
    @memcpy(text[0..prefix.len], prefix);
    @memcpy(text[prefix.len..][0..suffixes.bytes.len], suffixes.bytes);
    if (!is_even) {
        const starts: []u32 = @ptrCast(words[text_words..]);
        for (starts[0 .. block.rowCount() + 1], 0..) |*start, i| start.* = if (i == 0) 0 else @intCast(suffixes.ends.get(i - 1));
    }
    blocks.cache.put(gpa, blocks.numberOf(place), words);
}

fn numberOf(blocks: *const KeyBlocks, place: Catalog.Place) u64 {
    return blocks.first_blocks[place.source_index] + place.row_index / utix.Block.row_count_max;
}
