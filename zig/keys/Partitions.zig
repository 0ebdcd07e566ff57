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

const Entry = Layout.Entry;

pub fn init(gpa: Allocator, count: u64, row_count: u64, memory_bytes: u64, folder: []const u8) Allocator.Error!Partitions {
    // Chunks that are a power of two apart would all compete for one set of the CPU's cache.
    const usual_entries = row_count / count;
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

pub inline fn add(partitions: *Partitions, partition: u64, entry: Entry) Allocator.Error!io.Errno {
    const count = &partitions.counts[partition];
    if (count.* == partitions.chunk_entries) {
        const errno = try partitions.spill(partition);
        if (errno != .SUCCESS) return errno;
    }
    partitions.memory[partition * partitions.chunk_entries + count.*] = entry;
    count.* += 1;
    return .SUCCESS;
}

pub fn entryCount(partitions: *const Partitions, partition: u64) u64 {
    return partitions.spilled[partition].items.len * partitions.chunk_entries + partitions.counts[partition];
}

pub fn prefetch(partitions: *Partitions, partition: u64) void {
    const chunk_bytes = partitions.chunk_entries * @sizeOf(Entry);
    for (partitions.spilled[partition].items) |number| partitions.scratch.startRead(number * chunk_bytes, chunk_bytes);
}

/// Gives a partition's entries in the order of adding, as two lists. The first is appended to
/// `buffer`, which must have room. Once all are added, any thread may call it.
pub fn gather(partitions: *Partitions, partition: u64, buffer: *std.ArrayList(Entry), lists: *[2][]const Entry) io.Errno {
    const start = buffer.items.len;
    for (partitions.spilled[partition].items) |number| {
        const room = std.mem.sliceAsBytes(buffer.addManyAsSliceAssumeCapacity(partitions.chunk_entries));
        const errno = partitions.scratch.read(room, number * room.len);
        if (errno != .SUCCESS) return errno;
    }
    lists.* = .{ buffer.items[start..], partitions.chunkOf(partition) };
    return .SUCCESS;
}

fn spill(partitions: *Partitions, partition: u64) Allocator.Error!io.Errno {
    const errno = if (partitions.scratch.handle == null) partitions.scratch.create(partitions.folder) else .SUCCESS;
    if (errno != .SUCCESS) return errno;
    const bytes = std.mem.sliceAsBytes(partitions.chunkOf(partition));
    try partitions.spilled[partition].append(partitions.gpa, partitions.spilled_count);
    defer partitions.spilled_count += 1;
    partitions.counts[partition] = 0;
    return partitions.scratch.write(bytes, partitions.spilled_count * bytes.len);
}

fn chunkOf(partitions: *const Partitions, partition: u64) []const Entry {
    return partitions.memory[partition * partitions.chunk_entries ..][0..partitions.counts[partition]];
}
