//! The members of a batch that lie in a zip or a gzipped tar, and cannot be read as they are.
//!
//! A *unit* is a stretch of such a file that is read and inflated once, for all who wish a part of it.

const std = @import("std");
const Allocator = std.mem.Allocator;
const archive = @import("archive");
const io = @import("io");
const utix = @import("utix");
const Batch = @import("Batch.zig");
const Failure = @import("catalog").Failure;
const Range = @import("range.zig").Range;
const Source = @import("catalog").Source;
const checks = @import("checks.zig");

const Unpacking = @This();

units: std.array_hash_map.Auto(Key, Unit) = .empty,
wishes: std.ArrayList(Wish) = .empty,
/// What the units' reads and the payloads take.
bytes: u64 = 0,
/// Whether the latest wish has shared a unit, which a batch that ends here would inflate again.
is_within_unit: bool = false,
/// Its capacity holds the payloads.
payloads: std.ArrayList(u8) = .empty,

/// A block of an index whose shard is packed.
pub const Origin = struct { source: *const Source, index_path: [:0]const u8, header: *const utix.Header, block: *const utix.Block };

const Key = struct { source: *const Source, start: u64, offset: u64 };

const Unit = struct {
    kind: enum { gzip, deflated, stored },
    /// What tells how to read `data`: the inflater's state, or zip's local header.
    preface: Range,
    data: Range,
    /// Of the index, for the state.
    index: Source = .{},
    /// The unpacked bytes that it gives, in the offsets of its wishes.
    start: u64,
    end: u64,
    row_index: u32 = 0,
    inputs: [2]?[]const u8 = @splat(null),
};

const Wish = struct {
    unit_index: u32 = 0,
    row_index: u32,
    entry_index: u32,
    start: u64,
    size: u64,
    checksum: ?u32,

    fn isBefore(_: void, a: Wish, b: Wish) bool {
        return a.unit_index < b.unit_index;
    }
};

const window_bytes = archive.Inflater.window_bytes;

pub fn deinit(unpacking: *Unpacking, gpa: Allocator) void {
    inline for (.{ "units", "wishes", "payloads" }) |name| @field(unpacking, name).deinit(gpa);
}

pub fn clear(unpacking: *Unpacking) void {
    unpacking.units.clearRetainingCapacity();
    unpacking.* = .{ .units = unpacking.units, .wishes = .initBuffer(unpacking.wishes.allocatedSlice()), .payloads = .initBuffer(unpacking.payloads.allocatedSlice()) };
}

/// Adds a stretch of a member, which must lie within it, to the batch's unfinished row.
pub fn add(gpa: Allocator, batch: *Batch, field: []const u8, origin: Origin, member: *const utix.Member, stretch: [2]u64) error{ OutOfMemory, Damaged }!void {
    const skipped_bytes, const size = stretch;
    if (size == 0) return batch.addEntry(gpa, field, 0);
    const source = origin.source;
    const table: utix.entrances.Table = try .decode(origin.block.entrances);
    const start = member.payloadOffset() + skipped_bytes;
    const first = try table.before(start);
    var unit: Unit = undefined;
    if (origin.header.holds(.gzip)) {
        const stop = (try table.before(start + size - 1)).stop;
        if (stop < first.start or first.state_distance > origin.header.summary_offset or first.packed_bytes > first.state_distance) return error.Damaged;
        unit = .{
            .kind = .gzip,
            .index = .{ .path = origin.index_path, .storage = source.storage, .remote = source.storage.remoteFor(origin.index_path) },
            .preface = .{ .source = undefined, .offset = origin.header.summary_offset - first.state_distance, .size = first.packed_bytes, .check = .state, .check_value = @truncate(first.state_check) },
            .data = .{ .source = source, .offset = first.start, .size = stop - first.start, .check = .size },
            .start = first.offset,
            .end = start + size,
        };
    } else {
        if (first.packed_bytes > first.stop - first.start or (first.is_stored != 0 and first.packed_bytes != member.size)) return error.Damaged;
        // The header takes this much at most. What it leaves follows the payload.
        const room_bytes = std.math.cast(u32, first.stop - first.start - first.packed_bytes) orelse return error.Damaged;
        var header: Range = .{ .source = source, .offset = first.start, .header_bytes = room_bytes, .size = 0, .check = .zip, .check_value = member.headers.check };
        const is_stored = first.is_stored != 0;
        if (is_stored and size == member.size and first.stop <= source.bytes) {
            header.size = size;
            header.checksum = member.checksum;
            return batch.addRange(gpa, field, header);
        }
        // Deflate never needs much more than what it holds.
        const count = if (is_stored) size else @min(first.packed_bytes, 2 * (skipped_bytes + size) + (128 << 10));
        unit = .{
            .kind = if (is_stored) .stored else .deflated,
            .preface = header,
            .data = .{ .source = source, .offset = first.start + if (is_stored) skipped_bytes else 0, .size = room_bytes + count, .check = .size },
            .start = if (is_stored) start else member.payloadOffset(),
            .end = start + size,
        };
    }
    if (unit.data.end() > source.bytes or unit.end - unit.start > archive.unpackedBytesMax(unit.data.size)) return error.Damaged;
    const entry_index = std.math.cast(u32, batch.entries.items.len) orelse return error.OutOfMemory;
    const checksum = if (size == member.size) member.checksum else null;
    try addWish(gpa, batch, unit, .{ .row_index = @intCast(batch.rows.items.len), .entry_index = entry_index, .start = start, .size = size, .checksum = checksum });
    try batch.addEntry(gpa, field, size);
}

/// For `error.Damaged`.
pub fn misplaced(gpa: Allocator, origin: Origin) Failure {
    return .damagedIndex(gpa, origin.index_path, "it does not say where in its shard a member lies", .{});
}

/// Call it before the draft's entries are moved to the batch.
pub fn takeRow(gpa: Allocator, batch: *Batch, draft: *const Unpacking) Allocator.Error!void {
    for (draft.wishes.items) |given| {
        var wish = given;
        wish.row_index = @intCast(batch.rows.items.len);
        wish.entry_index += @intCast(batch.entries.items.len);
        try addWish(gpa, batch, draft.units.values()[wish.unit_index], wish);
    }
}

fn addWish(gpa: Allocator, batch: *Batch, unit: Unit, given: Wish) Allocator.Error!void {
    const unpacking = &batch.unpacking;
    try unpacking.wishes.ensureUnusedCapacity(gpa, 1);
    const found = try unpacking.units.getOrPut(gpa, .{ .source = unit.data.source, .start = unit.data.offset, .offset = unit.start });
    const own = found.value_ptr;
    if (!found.found_existing) {
        own.* = unit;
        own.row_index = given.row_index;
        unpacking.bytes +|= unit.preface.size + unit.data.size + @sizeOf(Unit);
    }
    unpacking.bytes +|= given.size + (unit.data.size -| own.data.size) + @sizeOf(Wish);
    // The later members of a row mostly share the unit that its first has opened.
    if (unpacking.wishes.last() == null or unpacking.wishes.last().?.row_index != given.row_index or !found.found_existing) unpacking.is_within_unit = found.found_existing;
    own.data.size = @max(own.data.size, unit.data.size);
    own.end = @max(own.end, unit.end);
    batch.remote = unit.data.source.remote orelse batch.remote;
    var wish = given;
    wish.unit_index = @intCast(found.index);
    unpacking.wishes.appendAssumeCapacity(wish);
}

/// Gives a batch that is complete the needs of its units.
pub fn addNeeds(gpa: Allocator, batch: *Batch) Allocator.Error!void {
    for (batch.unpacking.units.values(), 0..) |*unit, i| {
        if (unit.kind == .gzip) unit.preface.source = &unit.index;
        for ([_]Range{ unit.preface, unit.data }, 0..) |range, which| {
            batch.remote = range.source.remote orelse batch.remote;
            try batch.needs.append(gpa, .{ .range = range, .row_index = unit.row_index, .entry_index = @intCast(2 * i + which), .is_input = true });
        }
        batch.range_bytes +|= unit.data.size;
    }
}

pub fn setInput(unpacking: *Unpacking, need: *const Batch.Need, bytes: []const u8) void {
    unpacking.units.values()[need.entry_index.? / 2].inputs[need.entry_index.? % 2] = bytes;
}

/// Once the batch has been read: points each wish's entry at its bytes, or fails its row.
pub fn finish(gpa: Allocator, batch: *Batch, scratch: *std.ArrayList(u8)) Allocator.Error!void {
    const unpacking = &batch.unpacking;
    var total_bytes: usize = 0;
    for (unpacking.wishes.items) |wish| total_bytes += wish.size;
    try unpacking.payloads.ensureTotalCapacity(gpa, total_bytes);
    std.mem.sort(Wish, unpacking.wishes.items, {}, Wish.isBefore);
    var unpacked: ?[]const u8 = null;
    for (unpacking.wishes.items, 0..) |wish, i| {
        const unit = &unpacking.units.values()[wish.unit_index];
        if (unit.inputs[0] == null or unit.inputs[1] == null) {
            try batch.fail(gpa, wish.row_index, batch.failures.items[batch.rows.items[unit.row_index].failure - 1].clone(gpa));
            continue;
        }
        if (i == 0 or unpacking.wishes.items[i - 1].unit_index != wish.unit_index) unpacked = try unpack(gpa, unit, scratch);
        const rest = unpacked.?[@min(unpacked.?.len, wish.start - unit.start)..];
        if (rest.len < wish.size or (wish.checksum != null and io.crc32.of(rest[0..wish.size], 0) != wish.checksum)) {
            try batch.fail(gpa, wish.row_index, checks.mismatch(gpa, batch, wish.row_index, wish.entry_index, .{ .path = unit.data.source.path.?, .offset = unit.data.offset }, ""));
            continue;
        }
        batch.entries.items[wish.entry_index].data = unpacking.payloads.unusedCapacitySlice().ptr;
        unpacking.payloads.appendSliceAssumeCapacity(rest[0..wish.size]);
    }
    if (scratch.capacity > 8 << 20) scratch.clearAndFree(gpa);
}

/// Its bytes from `start` on. They stop early where it is damaged.
fn unpack(gpa: Allocator, unit: *const Unit, scratch: *std.ArrayList(u8)) Allocator.Error![]const u8 {
    const preface = unit.inputs[0].?;
    const count = unit.end - unit.start;
    var input: std.Io.Reader = .fixed(unit.inputs[1].?);
    if (unit.kind != .gzip) input.toss(archive.zip.headerBytes(preface, unit.preface.check_value).?);
    if (unit.kind == .stored) return input.buffered();
    const room_bytes = count + @as(usize, if (unit.kind == .gzip) window_bytes else 0);
    try scratch.ensureTotalCapacity(gpa, room_bytes);
    return archive.inflate(input.buffered(), if (unit.kind == .gzip) preface else null, scratch.allocatedSlice()[0..room_bytes]);
}
