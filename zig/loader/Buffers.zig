//! Keeps the buffers of finished batches for later ones: a fresh page costs more than filling it.

const std = @import("std");
const io = @import("io");
const Buffers = @This();

/// The most recently used last.
free: std.ArrayList([]u8) = .empty,
free_bytes: u64 = 0,

/// From here on, rounding up to huge pages wastes little, and saves thousands of faults.
const huge_bytes_min = 8 << 20;

pub fn deinit(buffers: *Buffers, gpa: std.mem.Allocator) void {
    buffers.trim(0);
    buffers.free.deinit(gpa);
}

pub fn take(buffers: *Buffers, bytes: u64, pages: enum { any, huge }) error{OutOfMemory}![]u8 {
    if (bytes > 1 << 46) return error.OutOfMemory;
    var i = buffers.free.items.len;
    while (i > 0) {
        i -= 1;
        const length = buffers.free.items[i].len;
        const least_bytes: u64 = if (pages == .huge) io.memory.huge_page_bytes else 16 * io.memory.page_bytes;
        if (length < bytes or length > 2 * @max(bytes, least_bytes) or (pages == .huge and length % io.memory.huge_page_bytes != 0)) continue;
        buffers.free_bytes -= length;
        return buffers.free.orderedRemove(i);
    }
    if (pages == .huge) return io.memory.mapHuge(bytes);
    // Batches differ a little in size, and the next should fit too.
    const buffer = try io.memory.map(io.memory.pageCeil(bytes + bytes / 8 + 1));
    if (buffer.len >= huge_bytes_min) io.memory.preferHugePages(buffer);
    return buffer;
}

pub fn give(buffers: *Buffers, gpa: std.mem.Allocator, buffer: []u8) void {
    if (buffer.len == 0) return;
    buffers.free.append(gpa, buffer) catch return io.memory.unmap(buffer);
    buffers.free_bytes += buffer.len;
}

pub fn trim(buffers: *Buffers, free_bytes_max: u64) void {
    while (buffers.free_bytes > free_bytes_max) {
        const oldest = buffers.free.orderedRemove(0);
        buffers.free_bytes -= oldest.len;
        io.memory.unmap(oldest);
    }
}

test "a buffer is used again for a similar size, and not for a far smaller one" {
    var buffers: Buffers = .{};
    defer buffers.deinit(std.testing.allocator);
    const large = try buffers.take(1 << 20, .any);
    buffers.give(std.testing.allocator, large);
    const small = try buffers.take(100, .any);
    defer buffers.give(std.testing.allocator, small);
    try std.testing.expect(small.ptr != large.ptr);
    const again = try buffers.take((1 << 20) + 100, .any);
    defer buffers.give(std.testing.allocator, again);
    try std.testing.expectEqual(large.ptr, again.ptr);
}
