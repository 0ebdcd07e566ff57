//! Buffers for reads: whole pages, which cost nothing until a read touches them.

const std = @import("std");

/// What direct reads need of their offset, length and address.
pub const page_bytes = 4096;

/// `ultar-shake` supplies the pages itself, to count them and to refuse some.
const root = @import("root");
const is_supplied = @hasDecl(root, "mapPages");

/// `Allocator.alloc` would fill the buffer first, in builds with safety checks.
pub fn map(bytes: usize) error{OutOfMemory}![]u8 {
    if (is_supplied) return root.mapPages(bytes);
    const start = std.heap.PageAllocator.map(bytes, .fromByteUnits(page_bytes)) orelse return error.OutOfMemory;
    return start[0..bytes];
}

pub fn preferHugePages(buffer: []u8) void {
    _ = std.os.linux.madvise(buffer.ptr, buffer.len, std.os.linux.MADV.HUGEPAGE);
}

pub fn unmap(buffer: []u8) void {
    if (is_supplied) return root.unmapPages(buffer);
    std.heap.PageAllocator.unmap(@alignCast(buffer));
}

pub fn pageFloor(offset: u64) u64 {
    return std.mem.alignBackward(u64, offset, page_bytes);
}

pub fn pageCeil(offset: u64) u64 {
    return std.mem.alignForward(u64, offset, page_bytes);
}
