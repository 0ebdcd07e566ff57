//! Sorts entries into partitions in bounded memory. What does not fit is appended to a scratch file.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Layout = @import("Layout.zig");
const Partitions = @This();

gpa: Allocator,
/// Of the scratch file.
folder: []const u8,
/// One chunk for each partition.
memory: []Entry,
chunk_entries: usize,
/// For each partition, the entries in its chunk, and the numbers of its chunks in the file.
counts: []u32,
spilled: []std.ArrayList(u32),
scratch: io.Output = .{},
spilled_count: u32 = 0,
/// Set with `error.Storage`.
errno: io.Errno = .SUCCESS,

const Entry = Layout.Entry;

pub const Error = error{ OutOfMemory, Storage };

pub fn init(gpa: Allocator, layout: Layout, memory_bytes: u64, folder: []const u8) Allocator.Error!Partitions {
    const count = layout.partitionCount();
    // Chunks that are a power of two apart would all compete for one set of the CPU's cache.
    const usual_entries = layout.row_count / count;
    const chunk_entries = @min(usual_entries + usual_entries / 16 + 256, memory_bytes / @sizeOf(Entry) / count) | 8;
    const counts = try gpa.alloc(u32, count);
    errdefer gpa.free(counts);
    const spilled = try gpa.alloc(std.ArrayList(u32), count);
    errdefer gpa.free(spilled);
    @memset(counts, 0);
    @memset(spilled, .empty);
    const memory = try io.memory.map(count * chunk_entries * @sizeOf(Entry));
    io.memory.preferHugePages(memory);
    return .{ .gpa = gpa, .folder = folder, .memory = @ptrCast(@alignCast(memory)), .chunk_entries = chunk_entries, .counts = counts, .spilled = spilled };
}

pub fn deinit(partitions: *Partitions) void {
    partitions.scratch.discard();
    for (partitions.spilled) |*chunks| chunks.deinit(partitions.gpa);
    partitions.gpa.free(partitions.spilled);
    partitions.gpa.free(partitions.counts);
    io.memory.unmap(@ptrCast(partitions.memory));
}

pub inline fn add(partitions: *Partitions, partition: u64, entry: Entry) Error!void {
    const count = &partitions.counts[partition];
    if (count.* == partitions.chunk_entries) try partitions.spill(partition);
    partitions.memory[partition * partitions.chunk_entries + count.*] = entry;
    count.* += 1;
}

/// A partition's entries in the order of adding. They may be in `buffer`.
pub fn gather(partitions: *Partitions, partition: u64, buffer: *std.ArrayList(Entry)) Error![]const Entry {
    const chunks = partitions.spilled[partition].items;
    const rest = partitions.chunkOf(partition);
    if (chunks.len == 0) return rest;
    buffer.items.len = 0;
    try buffer.ensureTotalCapacity(partitions.gpa, chunks.len * partitions.chunk_entries + rest.len);
    const chunk_bytes = partitions.chunk_entries * @sizeOf(Entry);
    for (chunks) |number| partitions.scratch.startRead(number * chunk_bytes, chunk_bytes);
    for (chunks) |number| {
        const room = buffer.addManyAsSliceAssumeCapacity(partitions.chunk_entries);
        try partitions.check(partitions.scratch.read(std.mem.sliceAsBytes(room), number * chunk_bytes));
    }
    buffer.appendSliceAssumeCapacity(rest);
    return buffer.items;
}

fn spill(partitions: *Partitions, partition: u64) Error!void {
    if (partitions.scratch.handle == null) try partitions.check(partitions.scratch.create(partitions.folder));
    const bytes = std.mem.sliceAsBytes(partitions.chunkOf(partition));
    try partitions.check(partitions.scratch.write(bytes, partitions.spilled_count * bytes.len));
    try partitions.spilled[partition].append(partitions.gpa, partitions.spilled_count);
    partitions.spilled_count += 1;
    partitions.counts[partition] = 0;
}

fn chunkOf(partitions: *const Partitions, partition: u64) []const Entry {
    return partitions.memory[partition * partitions.chunk_entries ..][0..partitions.counts[partition]];
}

/// Turns a system call's result into an error.
pub fn check(partitions: *Partitions, errno: io.Errno) error{Storage}!void {
    partitions.errno = errno;
    if (errno != .SUCCESS) return error.Storage;
}
