//! What the indexes say of some rows, as columns. `ultar_listing` in ultar.h describes each.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Cursor = @import("Cursor.zig");
const Reader = @import("Reader.zig");
const Listing = @This();

columns: Columns = .{},
counts: Counts = .{},
/// Its keys are owned.
field_indexes: std.StringHashMapUnmanaged(u64) = .empty,
/// For each field of the current block, its place in `fields`; null if it is not to be read, or may be renamed.
block_fields: std.ArrayList(?u64) = .empty,
/// Where the latest member ended.
latest: ?struct { source_index: usize, end: u64 } = null,

const Numbers = std.ArrayList(u64);
const Text = std.ArrayList(u8);

pub const Columns = struct {
    keys: Text = .empty,
    values: Text = .empty,
    fields: Text = .empty,
    hashes: Numbers = .empty,
    starts: Numbers = .empty,
    ends: Numbers = .empty,
    field_counts: Numbers = .empty,
    field_bytes: Numbers = .empty,
    member_ends: Numbers = .empty,
    member_fields: Numbers = .empty,
    member_starts: Numbers = .empty,
    member_offsets: Numbers = .empty,
    member_sizes: Numbers = .empty,
    member_checksums: Numbers = .empty,
    sizes: Numbers = .empty,
};

pub const Counts = extern struct { link_count: u64 = 0, gap_count: u64 = 0, backward_count: u64 = 0, deflated_count: u64 = 0 };

pub const Wants = struct {
    keys: bool = false,
    layout: bool = false,
    members: bool = false,
    sizes: bool = false,
    /// One hash of each key for each.
    seeds: []const u64 = &.{},
    query: ?[]const u8 = null,
};

pub fn deinit(listing: *Listing, gpa: Allocator) void {
    listing.clear(gpa);
    utix.column.deinitBuilders(gpa, &listing.columns);
    listing.field_indexes.deinit(gpa);
    listing.block_fields.deinit(gpa);
}

/// Replaces the listing with that of the cursor's rows.
pub fn fill(listing: *Listing, cursor: *Cursor, wants: Wants) Reader.Error!void {
    const gpa = cursor.reader.gpa;
    const columns = &listing.columns;
    listing.clear(gpa);
    while (try cursor.next()) |stretch| {
        if (wants.keys or wants.seeds.len > 0) for (stretch.start..stretch.end) |row_index| {
            const key = cursor.key(row_index);
            for (wants.seeds) |seed| try columns.hashes.append(gpa, std.hash.Wyhash.hash(seed, key));
            if (wants.keys) try appendItem(gpa, &columns.keys, key);
        };
        if (wants.layout or wants.members) try listing.addMembers(cursor, stretch, wants.members);
        if (wants.sizes) try listing.addSizes(cursor, stretch);
        if (wants.query) |query| try listing.addValues(cursor, stretch, query);
    }
}

fn clear(listing: *Listing, gpa: Allocator) void {
    utix.column.clearBuilders(&listing.columns);
    var fields = listing.field_indexes.keyIterator();
    while (fields.next()) |field| gpa.free(field.*);
    listing.field_indexes.clearRetainingCapacity();
    listing.counts = .{};
    listing.latest = null;
}

fn addMembers(listing: *Listing, cursor: *const Cursor, stretch: Cursor.Stretch, lists_each: bool) Allocator.Error!void {
    const gpa = cursor.reader.gpa;
    const columns = &listing.columns;
    const block = stretch.block();
    const source = &cursor.catalog.sources.items[stretch.source_index];
    try listing.block_fields.resize(gpa, block.rows.field_name.ends.count);
    for (listing.block_fields.items, 0..) |*place, i| {
        const field = block.rows.field_name.get(i);
        place.* = if (source.wants(field) and source.renames.len == 0) try listing.fieldIndex(gpa, field) else null;
    }
    for (stretch.start..stretch.end) |row_index| {
        var row_start: u64 = std.math.maxInt(u64);
        var row_end: u64 = 0;
        const first, const last = block.memberSpan(row_index);
        for (first..last) |member_index| {
            const member = block.member(member_index);
            const start, const end = listing.follow(stretch.source_index, &member);
            row_start = @min(row_start, start);
            row_end = @max(row_end, end);
            const field_index = listing.block_fields.items[block.rows.field.get(member_index)] orelse
                try listing.fieldIndex(gpa, source.nameOf(block, row_index, member.field) orelse continue);
            columns.field_counts.items[field_index] += 1;
            columns.field_bytes.items[field_index] +|= member.size;
            if (!lists_each) continue;
            if (stretch.page.header.holds(.zip) and member.size > 0) listing.counts.deflated_count += @intFromBool(isDeflated(block, &member));
            try columns.member_fields.append(gpa, field_index);
            try columns.member_starts.append(gpa, member.headers.offset);
            try columns.member_offsets.append(gpa, member.payloadOffset());
            try columns.member_sizes.append(gpa, member.size);
            try columns.member_checksums.append(gpa, if (member.checksum) |all| io.crc32.ofLast(member.size, .{ .before = member.checksum_start, .all = all }) else @as(u64, std.math.maxInt(u64)));
        }
        try columns.starts.append(gpa, @min(row_start, row_end));
        try columns.ends.append(gpa, row_end);
        if (lists_each) try columns.member_ends.append(gpa, columns.member_fields.items.len);
    }
}

fn isDeflated(block: *const utix.Block, member: *const utix.Member) bool {
    const table = utix.entrances.Table.decode(block.entrances) catch return false;
    return (table.before(member.payloadOffset()) catch return false).is_stored == 0;
}

fn addSizes(listing: *Listing, cursor: *const Cursor, stretch: Cursor.Stretch) Allocator.Error!void {
    const gpa = cursor.reader.gpa;
    const block = stretch.block();
    const rows = &block.rows;
    const source = &cursor.catalog.sources.items[stretch.source_index];
    try listing.block_fields.resize(gpa, rows.field_name.ends.count);
    for (listing.block_fields.items, 0..) |*place, i| place.* = if (source.wants(rows.field_name.get(i))) i else null;
    for (try listing.columns.sizes.addManyAsSlice(gpa, stretch.end - stretch.start), stretch.start..) |*size, row_index| {
        const first, const last = block.memberSpan(row_index);
        size.* = for (first..last) |member_index| {
            const field_index = listing.block_fields.items[rows.field.get(member_index)] orelse continue;
            if (source.renames.len == 0 or source.nameOf(block, row_index, rows.field_name.get(field_index)) != null) break rows.size.get(member_index);
        } else std.math.maxInt(u64);
    }
}

/// Returns the bytes that the member itself takes up, and counts how they follow those before.
fn follow(listing: *Listing, source_index: usize, member: *const utix.Member) struct { u64, u64 } {
    const own = member.link orelse member.headers;
    const end = own.offset + own.bytes + if (member.link == null) std.mem.alignForward(u64, member.size, if (own.bytes == 0) 1 else tar.block_bytes) else 0;
    listing.counts.link_count += @intFromBool(member.link != null);
    if (listing.latest) |latest| if (latest.source_index == source_index) {
        listing.counts.gap_count += @intFromBool(own.offset > latest.end);
        listing.counts.backward_count += @intFromBool(own.offset < latest.end);
    };
    listing.latest = .{ .source_index = source_index, .end = end };
    return .{ own.offset, end };
}

fn fieldIndex(listing: *Listing, gpa: Allocator, field: []const u8) Allocator.Error!u64 {
    if (listing.field_indexes.get(field)) |known| return known;
    const columns = &listing.columns;
    try appendItem(gpa, &columns.fields, field);
    try columns.field_counts.append(gpa, 0);
    try columns.field_bytes.append(gpa, 0);
    try listing.field_indexes.ensureUnusedCapacity(gpa, 1);
    listing.field_indexes.putAssumeCapacity(try gpa.dupe(u8, field), columns.field_counts.items.len - 1);
    return columns.field_counts.items.len - 1;
}

fn addValues(listing: *Listing, cursor: *const Cursor, stretch: Cursor.Stretch, query: []const u8) Reader.Error!void {
    const reader = cursor.reader;
    const block = stretch.block();
    const index_path = cursor.catalog.sources.items[stretch.source_index].index_path.?;
    const query_index = for (0..block.queryCount()) |i| {
        if (std.mem.eql(u8, block.query(i), query)) break i;
    } else return reader.fail(.init(reader.gpa, .invalid, index_path, "it has no metadata for the query '{f}'", .{tar.printable(query)}));

    var json: std.Io.Writer.Allocating = .fromArrayList(reader.gpa, &listing.columns.values);
    defer listing.columns.values = json.toArrayList();
    for (stretch.start..stretch.end) |row_index| {
        if (json.writer.end > 0) json.writer.writeByte(',') catch return error.OutOfMemory;
        var decoder: utix.msgpack.Decoder = .{ .rest = block.value(query_index, row_index) };
        utix.json.fromMsgpack(&json.writer, &decoder) catch |err| return switch (err) {
            error.WriteFailed => error.OutOfMemory,
            error.Damaged => reader.fail(.damagedIndex(reader.gpa, index_path, "a value of its metadata is damaged", .{})),
        };
    }
}

fn appendItem(gpa: Allocator, list: *Text, item: []const u8) Allocator.Error!void {
    try list.ensureUnusedCapacity(gpa, item.len + 1);
    list.appendSliceAssumeCapacity(item);
    list.appendAssumeCapacity(0);
}
