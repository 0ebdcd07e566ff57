//! Reads large payloads straight into the memory in which the host will keep them.
//!
//! Reading cached data is copying, and this saves a copy. The host gives the memory while a batch
//! waits to be claimed. A batch that is claimed first does without, so nobody waits for the host.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");

pub const Host = struct {
    /// Smaller payloads are quicker to copy. It is at least 1.
    size_min: usize,
    /// Null declines. The memory must stay until its batch has been taken, or the loader stopped.
    allocate: *const fn (context: ?*anyopaque, size: usize) callconv(.c) ?[*]u8,
    context: ?*anyopaque,
};

/// Points the entries of an unclaimed batch at their destinations.
pub fn assign(batch: *Batch, host: Host) void {
    // Looking through a batch of small members would cost more than it finds.
    if (batch.has_slices or batch.range_bytes < batch.needs.items.len * host.size_min / 4) return;
    for (batch.needs.items) |*need| {
        const range = &need.range;
        if (range.size < host.size_min or range.check == .payload or range.check == .piece) continue;
        const entry = &batch.entries.items[need.entry_index orelse continue];
        entry.data = host.allocate(host.context, range.size) orelse continue;
        need.has_destination = true;
        batch.destination_count += 1;
    }
}

/// Makes room for the vectors of all the batch's reads, which must not move.
pub fn reserve(gpa: Allocator, batch: *Batch) Allocator.Error!void {
    try batch.vectors.ensureTotalCapacity(gpa, 3 * batch.destination_count);
}

/// Where the bytes of a read go: payloads to their destinations, and the rest to its place in the buffer.
/// Empty if all go to the buffer, as they must where ranges overlap.
pub fn vectorsOf(batch: *Batch, first_need: u32, offset: u64, buffer: []u8) []io.Request.Vector {
    if (batch.destination_count == 0) return &.{};
    var end = offset;
    var next: ?u32 = first_need;
    while (next) |need_index| : (next = batch.needs.items[need_index].sibling) {
        const range = &batch.needs.items[need_index].range;
        if (range.offset < end) return &.{};
        end = range.end();
    }

    const first = batch.vectors.items.len;
    var done_bytes: usize = 0;
    next = first_need;
    while (next) |need_index| : (next = batch.needs.items[need_index].sibling) {
        const need = &batch.needs.items[need_index];
        const destination = batch.destinationOf(need) orelse continue;
        const payload_start = need.range.offset + need.range.header_bytes - offset;
        add(batch, buffer[done_bytes..payload_start]);
        add(batch, destination);
        done_bytes = payload_start + need.range.size;
    }
    if (done_bytes > 0) add(batch, buffer[done_bytes..]);
    return batch.vectors.items[first..];
}

fn add(batch: *Batch, bytes: []u8) void {
    if (bytes.len > 0) batch.vectors.appendAssumeCapacity(.{ .base = bytes.ptr, .len = bytes.len });
}
