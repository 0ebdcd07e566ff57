//! Makes a sample of slices of payloads. Those of one column become one entry.
//!
//! The documents of a token pair lie end to end, so there a slice may run on through the rows of its
//! block. It is then one range, however short they are.

const std = @import("std");
const Allocator = std.mem.Allocator;
const utix = @import("utix");
const Batch = @import("Batch.zig");
const Source = @import("catalog").Source;

const Slices = @This();

/// That of the sample's latest slice.
column: ?u8 = null,
/// A byte for each item of column 0, which is 1 where a document starts.
marks: std.ArrayList(u8) = .empty,

/// `ultar_slice` in ultar.h.
pub const Slice = extern struct {
    /// In the payload of the row's first member that its source wants.
    start: u64 = 0,
    bytes: u64 = 0,
    number: u64 = 0,
    column: u8 = 0,
    /// Not 0 to have the sample's marks.
    item_bytes: u8 = 0,
    opens_document: bool = false,
    skips_headers: bool = false,
};

pub fn reset(slices: *Slices) void {
    slices.column = null;
    slices.marks.items.len = 0;
}

/// The entry's name. It is empty if the slice continues the entry before.
pub fn begin(slices: *Slices, gpa: Allocator, batch: *Batch, slice: Slice, buffer: *[4]u8) Allocator.Error![]const u8 {
    if (slice.item_bytes > 0) {
        const marks = try slices.marks.addManyAsSlice(gpa, slice.bytes / slice.item_bytes);
        @memset(marks, 0);
        if (marks.len > 0) marks[0] = @intFromBool(slice.opens_document);
    }
    defer slices.column = slice.column;
    batch.has_slices = true;
    if (slices.column != slice.column) return std.mem.print(buffer, "#{d}", .{slice.column}) catch unreachable;
    try batch.continuations.append(gpa, batch.entries.items.len);
    return "";
}

/// The rows of a block of tokens from one of them on, in one field.
pub const Run = struct {
    block: *const utix.Block,
    member_index: usize,
    count: usize,

    pub fn of(block: *const utix.Block, member_index: usize) Run {
        const left_count = block.rows.field.count - member_index;
        return .{ .block = block, .member_index = member_index, .count = std.math.divCeil(usize, left_count, block.chain_stride) catch unreachable };
    }

    pub fn bytes(run: Run) u64 {
        return run.end(run.count - 1) -| run.start(0);
    }

    fn memberAt(run: Run, i: usize) usize {
        return run.member_index + i * run.block.chain_stride;
    }

    fn start(run: Run, i: usize) u64 {
        return run.block.rows.header_start.get(run.memberAt(i));
    }

    fn end(run: Run, i: usize) u64 {
        return run.start(i) + run.block.rows.size.get(run.memberAt(i));
    }

    /// The first document that starts at the offset or after it.
    fn firstFrom(run: Run, offset: u64) usize {
        var low: usize = 0;
        var high = run.count;
        while (low < high) {
            const middle = low + (high - low) / 2;
            if (run.start(middle) < offset) low = middle + 1 else high = middle;
        }
        return low;
    }
};

/// After `begin`. The slice must lie within the run. One checksum covers its whole documents.
pub fn addRun(slices: *Slices, gpa: Allocator, batch: *Batch, name: []const u8, source: *const Source, run: Run, slice: Slice) Allocator.Error!void {
    const offset = run.start(0) + slice.start;
    try batch.addBare(gpa, name, .{ .source = source, .offset = offset, .size = slice.bytes });
    const first = run.firstFrom(offset);
    var stop = run.firstFrom(offset + slice.bytes);
    if (slice.item_bytes > 0) {
        const marks = slices.marks.items[slices.marks.items.len - slice.bytes / slice.item_bytes ..];
        for (first..@max(first, stop)) |i| {
            const place = (run.start(i) -% offset) >> @ctz(slice.item_bytes);
            if (place < marks.len) marks[place] = 1;
        }
    }
    if (stop > first and run.end(stop - 1) > offset + slice.bytes) stop -= 1;
    if (stop <= first or run.block.checksums.count == 0 or run.end(stop - 1) <= run.start(first)) return;
    try batch.addChecksum(gpa, .{
        .source = source,
        .offset = run.start(first),
        .size = run.end(stop - 1) - run.start(first),
        .checksum_start = run.block.checksumStart(run.memberAt(first)),
        .checksum = @truncate(run.block.checksums.get(run.memberAt(stop - 1))),
    });
}

/// Once a batch has been read: puts each entry together with those that continue it.
pub fn join(gpa: Allocator, batch: *Batch) Allocator.Error!void {
    const entries = batch.entries.items;
    var rest = batch.continuations.items;
    var total_bytes: usize = 0;
    for (rest, 0..) |index, i| total_bytes += entries[index].size + if (i > 0 and rest[i - 1] == index - 1) 0 else entries[index - 1].size;
    try batch.joined.ensureTotalCapacity(gpa, total_bytes);
    var kept_count: usize = 0;
    var index: usize = 0;
    for (batch.rows.items) |*row| {
        while (index < row.entry_end) : (kept_count += 1) {
            var count: usize = 1;
            while (rest.len > 0 and rest[0] == index + count) : (rest = rest[1..]) count += 1;
            entries[kept_count] = if (count == 1 or row.failure != 0) entries[index] else concatenated(batch, entries[index..][0..count]);
            index += count;
        }
        row.entry_end = kept_count;
    }
    batch.entries.items.len = kept_count;
}

fn concatenated(batch: *Batch, parts: []const Batch.Entry) Batch.Entry {
    var whole = parts[0];
    whole.size = 0;
    var is_in_place = whole.data != null;
    for (parts) |part| {
        is_in_place = is_in_place and part.data == whole.data.? + whole.size;
        whole.size += part.size;
    }
    if (is_in_place) return whole;
    whole.data = batch.joined.unusedCapacitySlice().ptr;
    for (parts) |part| if (part.size > 0) batch.joined.appendSliceAssumeCapacity(part.data.?[0..part.size]);
    return whole;
}
