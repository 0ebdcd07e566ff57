//! A worker's memory for reads. Its fixed size is what bounds the indexer's.

const std = @import("std");
const io = @import("io");
const Pages = @This();

mapping: []u8,
/// The part of it that starts at a huge page.
memory: []u8,
/// The page after that holds these.
used: []bool,
free_count: usize,
is_contiguous: bool = false,

/// A 10 Gbit link with a millisecond of latency holds 1.25 MB.
pub const bytes_max = 2 << 20;
/// A store takes 20 ms and more.
pub const bytes_max_remote = 32 << 20;
const page_bytes = io.memory.page_bytes;

pub fn init(bytes: usize) error{OutOfMemory}!Pages {
    const count = bytes / page_bytes;
    const mapping = try io.memory.map(io.memory.huge_page_bytes + bytes + count);
    const rest = mapping[std.mem.alignPointerOffset(mapping.ptr, io.memory.huge_page_bytes).?..];
    @memset(rest[bytes..][0..count], 0);
    return .{ .mapping = mapping, .memory = rest[0..bytes], .used = @ptrCast(rest[bytes..][0..count]), .free_count = count };
}

pub fn deinit(pages: *Pages) void {
    std.debug.assert(pages.free_count == pages.used.len);
    io.memory.unmap(pages.mapping);
}

/// A disk gets a direct read as a list of physical stretches, and spends time on each. Into scattered
/// pages, a virtual one has read at a quarter of its speed. Until then, unused pages cost nothing.
pub fn prepareForDirectReads(pages: *Pages) void {
    if (!pages.is_contiguous) io.memory.makeContiguous(pages.memory[0..bytes_max]);
    pages.is_contiguous = true;
}

/// The lowest stretch that fits, so that a scan of cached data stays in the CPU's cache.
pub fn take(pages: *Pages, bytes: usize) ?[]u8 {
    const wanted = @divExact(bytes, page_bytes);
    if (wanted > pages.free_count) return null;
    var start: usize = 0;
    for (pages.used, 1..) |is_used, end| {
        if (is_used) start = end;
        if (end - start < wanted) continue;
        @memset(pages.used[start..end], true);
        pages.free_count -= wanted;
        return pages.memory[start * page_bytes .. end * page_bytes];
    }
    return null;
}

pub fn give(pages: *Pages, buffer: []u8) void {
    const start = (@intFromPtr(buffer.ptr) - @intFromPtr(pages.memory.ptr)) / page_bytes;
    @memset(pages.used[start..][0 .. buffer.len / page_bytes], false);
    pages.free_count += buffer.len / page_bytes;
}

test "buffers do not overlap, and a gap is used again" {
    var pages: Pages = try .init(bytes_max);
    defer pages.deinit();
    const first = pages.take(page_bytes).?;
    const second = pages.take(bytes_max - page_bytes).?;
    try std.testing.expectEqual(first.ptr + page_bytes, second.ptr);
    try std.testing.expectEqual(null, pages.take(page_bytes));
    pages.give(first);
    try std.testing.expectEqual(first, pages.take(page_bytes).?);
    pages.give(first);
    pages.give(second);
}
