//! Buffers for reads: whole pages, which cost nothing until a read touches them.
//!
//! A forked child does not get them. NFS and FUSE hold the pages of a direct read by reference. If
//! a fork made those copy-on-write, our next write to one would move us to a copy, and the data
//! would arrive in the page left behind. So no direct read may land in any other memory.

const std = @import("std");

/// What direct reads need of their offset, length and address.
pub const page_bytes = 4096;

pub const huge_page_bytes = 2 << 20;

/// `ultar-shake` supplies the pages itself, to count them and to refuse some.
const root = @import("root");
const is_supplied = @hasDecl(root, "mapPages");

/// `Allocator.alloc` would fill the buffer first, in builds with safety checks.
pub fn map(bytes: usize) error{OutOfMemory}![]u8 {
    return mapAligned(bytes, page_bytes);
}

/// At least so many bytes, in huge pages where the kernel has them.
pub fn mapHuge(bytes: usize) error{OutOfMemory}![]u8 {
    const buffer = try mapAligned(std.mem.alignForward(usize, bytes, huge_page_bytes), huge_page_bytes);
    preferHugePages(buffer);
    return buffer;
}

fn mapAligned(bytes: usize, alignment: usize) error{OutOfMemory}![]u8 {
    if (is_supplied) return root.mapPages(bytes);
    const start = std.heap.PageAllocator.map(bytes, .fromByteUnits(alignment)) orelse return error.OutOfMemory;
    errdefer unmap(start[0..bytes]);
    if (std.os.linux.errno(std.os.linux.madvise(start, bytes, std.os.linux.MADV.DONTFORK)) == .AGAIN) return error.OutOfMemory;
    return start[0..bytes];
}

/// The same for a small buffer that no direct read needs. The caller frees it with `freeUnfilled`.
pub fn allocUnfilled(gpa: std.mem.Allocator, bytes: usize) error{OutOfMemory}![]u8 {
    return if (bytes == 0) &.{} else (gpa.rawAlloc(bytes, .@"1", @returnAddress()) orelse return error.OutOfMemory)[0..bytes];
}

pub fn freeUnfilled(gpa: std.mem.Allocator, buffer: []u8) void {
    if (buffer.len > 0) gpa.rawFree(buffer, .@"1", @returnAddress());
}

pub fn preferHugePages(buffer: []u8) void {
    _ = std.os.linux.madvise(buffer.ptr, buffer.len, std.os.linux.MADV.HUGEPAGE);
}

/// The same, and for pages that are in use already, where the kernel can (Linux 6.1).
pub fn makeContiguous(buffer: []u8) void {
    const madv_collapse = 25;
    preferHugePages(buffer);
    _ = std.os.linux.madvise(buffer.ptr, buffer.len, madv_collapse);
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

test "a forked child has no share in a buffer" {
    const linux = std.os.linux;
    const buffer = try map(page_bytes);
    defer unmap(buffer);
    buffer[0] = 1;
    var state: [1]u8 = undefined;
    try std.testing.expectEqual(.SUCCESS, linux.errno(linux.mincore(buffer.ptr, 1, &state)));
    const child = std.c.fork();
    if (child == 0) linux.exit_group(@intFromBool(linux.errno(linux.mincore(buffer.ptr, 1, &state)) != .NOMEM));
    var status: c_int = undefined;
    try std.testing.expectEqual(child, std.c.waitpid(child, &status, 0));
    try std.testing.expectEqual(0, status);
}
