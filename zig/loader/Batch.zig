//! Consecutive rows that are read together and handed over together.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const utix = @import("utix");
const Failure = @import("catalog").Failure;
const Planner = @import("Planner.zig");
const Range = @import("range.zig").Range;
const Unpacking = @import("Unpacking.zig");
const Source = @import("catalog").Source;
const Batch = @This();

rows: std.ArrayList(Row) = .empty,
entries: std.ArrayList(Entry) = .empty,
/// Keys, fields, and the bytes that a script has given directly.
text: std.ArrayList(u8) = .empty,
needs: std.ArrayList(Need) = .empty,
/// Of the entries that come from a store, in their order.
pieces: std.ArrayList(Piece) = .empty,
/// What those take once they are unpacked, beyond their ranges.
unpacked_bytes: u64 = 0,
unpacking: Unpacking = .{},
has_slices: bool = false,
/// The entries that only continue the one before, until `Slices.join` has put them together.
continuations: std.ArrayList(usize) = .empty,
failures: std.ArrayList(Failure) = .empty,
/// Files that can be closed once this batch has been read.
retired: std.ArrayList(*const Source) = .empty,
/// The sum of the ranges, without the gaps that merging them will add.
range_bytes: u64 = 0,
/// That of the latest remote range, and the gaps that will be fetched with those that come in order.
remote: ?*io.Remote = null,
gap_bytes: u64 = 0,

// Set while it waits to be claimed:
was_offered: bool = false,
destination_count: usize = 0,

// Set by the fetcher:
reads: std.ArrayList(Read) = .empty,
parts: std.ArrayList(io.Request.Part) = .empty,
vectors: std.ArrayList(io.Request.Vector) = .empty,
buffer: []u8 = &.{},
/// Its capacity holds the entries that were put together from pieces.
assembled: std.ArrayList(u8) = .empty,
/// The same for those that were put together from slices.
joined: std.ArrayList(u8) = .empty,
unread_count: usize = 0,
/// Its charge against the budget.
charged_bytes: u64 = 0,
is_ready: bool = false,
next: ?*Batch = null,

/// `ultar_row` in ultar.h.
pub const Row = extern struct {
    key_offset: usize,
    key_bytes: usize,
    entry_end: usize,
    source_index: u32,
    /// Zero, or one more than the index of its failure.
    failure: u32 = 0,
};

/// `ultar_entry` in ultar.h.
pub const Entry = extern struct {
    field_offset: usize,
    field_bytes: usize,
    /// Null where the bytes follow the field in `text`.
    data: ?[*]u8 = null,
    size: usize,
};

/// A range, and who needs it.
pub const Need = struct {
    range: Range,
    row_index: u32,
    /// Null if the range is read only for its check. For a piece, its index among those.
    entry_index: ?u32,
    /// The next need that the same read serves.
    sibling: ?u32 = null,
    /// Whether its entry's `data` is the host's memory, which the payload has to reach.
    has_destination: bool = false,
    /// Whether it is for `unpacking`, which then has a use of its own for `entry_index`.
    is_input: bool = false,
};

pub const Piece = struct { need_index: u32, entry_index: u32, raw_bytes: u32, skipped_bytes: u32, stored: []u8 = &.{} };

pub const Read = struct {
    read: io.Files.Read,
    batch: *Batch,
    /// Whoever is told when it completes.
    owner: *anyopaque,
    first_need: u32,
};

pub fn deinit(batch: *Batch, gpa: Allocator) void {
    batch.clear(gpa);
    batch.unpacking.deinit(gpa);
    inline for (lists) |name| @field(batch, name).deinit(gpa);
}

const lists = .{ "rows", "entries", "text", "needs", "failures", "retired", "reads", "parts", "vectors", "pieces", "assembled", "continuations", "joined" };

/// Keeps the lists' memory for the next use.
pub fn clear(batch: *Batch, gpa: Allocator) void {
    for (batch.failures.items) |failure| failure.deinit(gpa);
    batch.unpacking.clear();
    var cleared: Batch = .{ .unpacking = batch.unpacking };
    inline for (lists) |name| {
        @field(cleared, name) = @field(batch, name);
        @field(cleared, name).items.len = 0;
    }
    batch.* = cleared;
}

/// What the batch holds before it is planned.
pub fn ownBytes(batch: *const Batch) u64 {
    return batch.text.items.len + batch.rows.items.len * @sizeOf(Row) + batch.entries.items.len * @sizeOf(Entry) +
        batch.needs.items.len * @sizeOf(Need) + batch.pieces.items.len * @sizeOf(Piece) + batch.unpacked_bytes;
}

pub fn bytes(batch: *const Batch) u64 {
    return batch.range_bytes +| batch.gap_bytes +| batch.unpacking.bytes +| batch.ownBytes();
}

/// Adds a member of an index, with its checks, to the row that `finishRow` will complete.
pub fn addIndexed(batch: *Batch, gpa: Allocator, field: []const u8, source: *const Source, member: *const utix.Member, is_legacy: bool) !void {
    if (member.link) |link| try batch.addGuard(gpa, bounded(.ofMember(source, link, 0, is_legacy)));
    var range: Range = .ofMember(source, member.headers, member.size, is_legacy);
    range.checksum = member.checksum;
    range.checksum_start = member.checksum_start;
    try batch.addRange(gpa, field, bounded(range));
}

/// Adds a stretch of a member, which must lie within it. Its checksum is not checked.
pub fn addSlice(batch: *Batch, gpa: Allocator, field: []const u8, source: *const Source, member: *const utix.Member, stretch: [2]u64, checks_headers: bool) !void {
    const start, const size = stretch;
    if (size == member.size) return batch.addIndexed(gpa, field, source, member, false);
    for ([_]?utix.Headers{ member.link, member.headers }) |headers| if (checks_headers and headers != null and headers.?.bytes > 0) {
        try batch.addGuard(gpa, bounded(.ofMember(source, headers.?, 0, false)));
    };
    try batch.addRange(gpa, field, bounded(.{ .source = source, .offset = member.payloadOffset() + start, .size = size, .check = .none }));
}

/// Adds a range that has no headers.
pub fn addBare(batch: *Batch, gpa: Allocator, field: []const u8, range: Range) Allocator.Error!void {
    var own = range;
    own.check = .size;
    try batch.addRange(gpa, field, bounded(own));
}

/// The row fails unless this part of the range that was added last has its checksum.
pub fn addChecksum(batch: *Batch, gpa: Allocator, range: Range) Allocator.Error!void {
    if (range.end() <= range.source.bytes) try batch.needs.append(gpa, .{ .range = range, .row_index = @intCast(batch.rows.items.len), .entry_index = null });
}

/// No memory is set aside for what the file cannot hold. One byte past its end fails the row.
fn bounded(range: Range) Range {
    const source = range.source;
    return if (range.end() <= source.bytes) range else .{ .source = source, .offset = source.bytes, .size = 1, .check = .headers };
}

pub fn addRange(batch: *Batch, gpa: Allocator, field: []const u8, range: Range) Allocator.Error!void {
    try batch.addNeed(gpa, range, std.math.cast(u32, batch.entries.items.len) orelse return error.OutOfMemory);
    try batch.addEntry(gpa, field, range.size);
}

/// Adds a chunk of the entry that `addEntry` will complete. The entry may start within its first.
pub fn addPiece(batch: *Batch, gpa: Allocator, pack: *const Source, piece: utix.placed.Piece, skipped_bytes: u32) Allocator.Error!void {
    const need_index = std.math.cast(u32, batch.needs.items.len) orelse return error.OutOfMemory;
    const range: Range = .{ .source = pack, .offset = piece.offset, .size = piece.stored_bytes, .check = .piece, .check_value = piece.check };
    try batch.addNeed(gpa, range, @intCast(batch.pieces.items.len));
    try batch.pieces.append(gpa, .{ .need_index = need_index, .entry_index = @intCast(batch.entries.items.len), .raw_bytes = piece.raw_bytes, .skipped_bytes = skipped_bytes });
    if (piece.stored_bytes != piece.raw_bytes) batch.unpacked_bytes += piece.raw_bytes;
}

pub fn addBytes(batch: *Batch, gpa: Allocator, field: []const u8, data: []const u8) Allocator.Error!void {
    try batch.addEntry(gpa, field, data.len);
    try batch.text.appendSlice(gpa, data);
}

/// The row fails unless the range passes its check.
pub fn addGuard(batch: *Batch, gpa: Allocator, range: Range) Allocator.Error!void {
    try batch.addNeed(gpa, range, null);
}

/// The key is its two parts joined.
pub fn finishRow(batch: *Batch, gpa: Allocator, key: [2][]const u8, source_index: u32) Allocator.Error!void {
    const key_offset = batch.text.items.len;
    for (key) |part| try batch.text.appendSlice(gpa, part);
    try batch.rows.append(gpa, .{
        .key_offset = key_offset,
        .key_bytes = batch.text.items.len - key_offset,
        .entry_end = batch.entries.items.len,
        .source_index = source_index,
    });
}

/// Moves the unfinished row of `draft`, which has no other, to the end of this batch.
pub fn takeRow(batch: *Batch, gpa: Allocator, draft: *Batch) Allocator.Error!void {
    inline for (.{ "entries", "text", "needs" }) |name| try @field(batch, name).ensureUnusedCapacity(gpa, @field(draft, name).items.len);
    try batch.rows.ensureUnusedCapacity(gpa, 1);
    try Unpacking.takeRow(gpa, batch, &draft.unpacking);
    for (draft.needs.items) |*need| {
        need.row_index = @intCast(batch.rows.items.len);
        if (need.entry_index) |*index| index.* += @intCast(batch.entries.items.len);
    }
    for (draft.entries.items) |*entry| entry.field_offset += batch.text.items.len;
    inline for (.{ "entries", "text", "needs" }) |name| @field(batch, name).appendSliceAssumeCapacity(@field(draft, name).items);
    batch.range_bytes +|= draft.range_bytes;
    batch.remote = draft.remote orelse batch.remote;
    batch.finishRow(gpa, .{ "", "" }, 0) catch unreachable;
    draft.dropRow();
}

/// Forgets the unfinished row of a batch that has no other.
pub fn dropRow(draft: *Batch) void {
    std.debug.assert(draft.rows.items.len == 0);
    inline for (.{ "entries", "text", "needs" }) |name| @field(draft, name).items.len = 0;
    draft.unpacking.clear();
    draft.range_bytes = 0;
    draft.gap_bytes = 0;
    draft.remote = null;
}

/// Takes over `failure`. A row keeps its first.
pub fn fail(batch: *Batch, gpa: Allocator, row_index: usize, failure: Failure) Allocator.Error!void {
    const row = &batch.rows.items[row_index];
    if (row.failure != 0) return failure.deinit(gpa);
    errdefer failure.deinit(gpa);
    try batch.failures.append(gpa, failure);
    row.failure = @intCast(batch.failures.items.len);
}

/// Whether the unfinished row has the field, in any case.
pub fn hasField(batch: *const Batch, field: []const u8) bool {
    for (batch.entries.items[if (batch.rows.last()) |row| row.entry_end else 0..]) |entry| {
        if (std.ascii.eqlIgnoreCase(batch.text.items[entry.field_offset..][0..entry.field_bytes], field)) return true;
    }
    return false;
}

pub fn destinationOf(batch: *const Batch, need: *const Need) ?[]u8 {
    return if (need.has_destination) batch.entries.items[need.entry_index.?].data.?[0..need.range.size] else null;
}

pub fn keyOf(batch: *const Batch, row_index: usize) []const u8 {
    const row = batch.rows.items[row_index];
    return batch.text.items[row.key_offset..][0..row.key_bytes];
}

fn addNeed(batch: *Batch, gpa: Allocator, range: Range, entry_index: ?u32) Allocator.Error!void {
    if (range.source.remote) |remote| {
        batch.remote = remote;
        if (batch.needs.last()) |before| if (before.range.source == range.source) {
            const gap_bytes = range.offset -| before.range.end();
            if (gap_bytes <= Planner.gapBytesMax(range.source, range.size)) batch.gap_bytes += gap_bytes;
        };
    }
    try batch.needs.append(gpa, .{ .range = range, .row_index = @intCast(batch.rows.items.len), .entry_index = entry_index });
    batch.range_bytes +|= range.header_bytes + range.size;
}

pub fn addEntry(batch: *Batch, gpa: Allocator, field: []const u8, size: u64) Allocator.Error!void {
    try batch.entries.append(gpa, .{ .field_offset = batch.text.items.len, .field_bytes = field.len, .size = size });
    try batch.text.appendSlice(gpa, field);
}
