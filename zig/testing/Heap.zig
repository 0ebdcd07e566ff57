//! The memory of the code under test. It counts, fails on request, and catches misuse.
//!
//! No address is used twice within a case, so what is read after its release is poison.

const std = @import("std");
const Alignment = std.mem.Alignment;
const io = @import("io");
const expect = @import("Case.zig").expect;
const Heap = @This();

region: []u8,
end: usize = 0,
storage: ?*const io.Simulator = null,
held_bytes: u64 = 0,
peak_bytes: u64 = 0,
/// To hold more fails the case.
bytes_max: u64 = 64 << 20,
/// How many more allocations succeed, and then how many fail.
grant_count: u64 = 0,
refusal_count: u64 = 0,
refused_count: u64 = 0,

/// Lies before each allocation: its length, or `released`.
const Tag = u64;
const released = std.math.maxInt(Tag);
/// Larger buffers are mostly untouched, and filling them would be most of a case's time.
const poison_bytes_max = 16 << 10;

pub fn init() !Heap {
    const flags: std.posix.MAP = .{ .TYPE = .PRIVATE, .ANONYMOUS = true, .NORESERVE = true };
    return .{ .region = try std.posix.mmap(null, 4 << 30, .{ .READ = true, .WRITE = true }, flags, -1, 0) };
}

pub fn reset(heap: *Heap, storage: *const io.Simulator) void {
    heap.* = .{ .region = heap.region, .storage = storage };
}

pub fn allocator(heap: *Heap) std.mem.Allocator {
    return .{ .ptr = heap, .vtable = &.{ .alloc = alloc, .resize = std.mem.Allocator.noResize, .remap = std.mem.Allocator.noRemap, .free = free } };
}

pub fn take(heap: *Heap, bytes: usize, alignment: Alignment) ?[]u8 {
    expect(bytes <= heap.bytes_max -| heap.held_bytes, "{d} bytes are asked for on top of {d}, where the input justifies {d}", .{ bytes, heap.held_bytes, heap.bytes_max });
    if (heap.grant_count > 0) heap.grant_count -= 1 else if (heap.refusal_count > 0) {
        heap.refusal_count -= 1;
        heap.refused_count += 1;
        return null;
    }
    const memory = heap.region[alignment.forward(heap.end + @sizeOf(Tag))..][0..bytes];
    heap.end = memory.ptr - heap.region.ptr + bytes;
    tagOf(memory).* = bytes;
    poison(memory);
    heap.held_bytes += bytes;
    heap.peak_bytes = @max(heap.peak_bytes, heap.held_bytes);
    return memory;
}

pub fn give(heap: *Heap, memory: []u8) void {
    expect(tagOf(memory).* == memory.len, "{d} bytes are freed twice, or are not what was allocated", .{memory.len});
    expect(!heap.storage.?.isUsing(memory), "{d} bytes are freed while a request in flight uses them", .{memory.len});
    tagOf(memory).* = released;
    poison(memory);
    heap.held_bytes -= memory.len;
}

fn poison(memory: []u8) void {
    @memset(memory[0..@min(memory.len, poison_bytes_max)], 0xaa);
}

fn tagOf(memory: []u8) *align(1) Tag {
    return @ptrCast(memory.ptr - @sizeOf(Tag));
}

fn alloc(context: *anyopaque, bytes: usize, alignment: Alignment, _: usize) ?[*]u8 {
    return (take(@ptrCast(@alignCast(context)), bytes, alignment) orelse return null).ptr;
}

fn free(context: *anyopaque, memory: []u8, _: Alignment, _: usize) void {
    give(@ptrCast(@alignCast(context)), memory);
}
