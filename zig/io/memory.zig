//! Buffers for reads: whole pages, which cost nothing until a read touches them.

const std = @import("std");

/// What direct reads need of their offset, length and address.
pub const page_bytes = 4096;

/// `Allocator.alloc` would fill the buffer first, in builds with safety checks.
pub fn map(bytes: usize) error{OutOfMemory}![]u8 {
    const start = std.heap.PageAllocator.map(bytes, .fromByteUnits(page_bytes)) orelse return error.OutOfMemory;
    return start[0..bytes];
}

pub fn preferHugePages(buffer: []u8) void {
    _ = std.os.linux.madvise(buffer.ptr, buffer.len, std.os.linux.MADV.HUGEPAGE);
}

pub fn unmap(buffer: []u8) void {
    std.heap.PageAllocator.unmap(@alignCast(buffer));
}

pub fn pageFloor(offset: u64) u64 {
    return std.mem.alignBackward(u64, offset, page_bytes);
}

pub fn pageCeil(offset: u64) u64 {
    return std.mem.alignForward(u64, offset, page_bytes);
}
