//! Builds an index in memory from a shard's rows, in any of the three formats.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Block = @import("Block.zig");
const Format = @import("root.zig").Format;
const Header = @import("Header.zig");
const column = @import("column.zig");
const legacy = @import("legacy.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");
const Entrances = @import("entrances.zig").Builder;

const Writer = @This();

gpa: Allocator,
format: Format,
queries: []const []const u8,
/// Filled beforehand for a packed shard.
entrances: Entrances = .{},
row_count: u64 = 0,
member_count: u64 = 0,
digest: u64 = 0,
/// The file, in pieces, so that it grows without being copied.
pieces: std.ArrayList([]const u8) = .empty,
directory: std.ArrayList(Header.Entry) = .empty,
scratch: std.ArrayList(u8) = .empty,
// The block being filled:
rows: column.Builders(Block.Rows) = .{},
metadata: column.Builders(Block.Metadata) = .{},
checksums: column.Numbers.Builder = .empty,
keys: column.Texts.Builder = .empty,
/// Row by row; the block has them query by query.
values: column.Texts.Builder = .empty,
field_indexes: std.array_hash_map.Custom(void, void, void, true) = .empty,

/// An allocator gives pieces of this size back to the system, whichever thread frees them.
const piece_bytes_min = 64 * 1024;

pub const Error = Allocator.Error || error{BlockTooLarge};

pub fn deinit(writer: *Writer) void {
    const gpa = writer.gpa;
    for (writer.pieces.items) |piece| gpa.free(piece);
    inline for (.{ "pieces", "directory", "scratch", "checksums", "keys", "values", "field_indexes", "entrances" }) |name| {
        @field(writer, name).deinit(gpa);
    }
    column.deinitBuilders(gpa, &writer.rows);
    column.deinitBuilders(gpa, &writer.metadata);
}

/// `values` holds one msgpack value for each query. Either all members have a checksum, or none.
pub fn add(writer: *Writer, key: []const u8, members: []const row.Member, values: []const []const u8) Error!void {
    std.debug.assert(values.len == writer.queries.len);
    const gpa = writer.gpa;
    if (writer.format != .msgpack) try legacy.encodeRow(.{ .gpa = gpa, .out = &writer.scratch }, writer.format, .{
        .row_index = writer.row_count,
        .key = key,
        .members = members,
        .queries = writer.queries,
        .values = values,
    }) else {
        try writer.keys.append(gpa, key);
        for (values) |value| try writer.values.append(gpa, value);
        for (members, 0..) |*member, position| try writer.addMember(member, position);
        try writer.rows.member_end.append(gpa, writer.rows.field.items.len);
    }
    writer.row_count += 1;
    writer.member_count += members.len;
    if (writer.format == .msgpack and writer.row_count % Block.row_count_max == 0) try writer.encodeBlock();
    if (writer.scratch.items.len >= piece_bytes_min) try writer.flush();
}

/// Completes the file and hands it over in pieces; the caller frees them and their list.
/// `facts` gives the header's fields about the shard, and `summary` is one msgpack value.
pub fn finish(writer: *Writer, facts: Header, summary: []const u8) Error![]const []const u8 {
    const gpa = writer.gpa;
    if (writer.keys.ends.items.len > 0) try writer.encodeBlock();
    if (writer.scratch.items.len > 0) try writer.flush();
    if (writer.format != .msgpack) return writer.pieces.toOwnedSlice(gpa);

    var header = facts;
    header.version = if (header.holds(.tar)) Header.version_of_tars else Header.version_latest;
    header.row_count = writer.row_count;
    header.member_count = writer.member_count;
    header.digest = writer.digest;
    header.summary_offset = header.blocksOffset();
    for (writer.directory.items) |*entry| {
        entry.offset = header.summary_offset;
        entry.check ^= @truncate(header.digest);
        header.summary_offset += entry.bytes;
    }
    header.summary_offset += writer.entrances.states.len;
    header.summary_check = Header.hash(summary);
    header.index_bytes = header.summary_offset + summary.len;

    const encoder: msgpack.Encoder = .{ .gpa = gpa, .out = &writer.scratch };
    const directory = std.mem.sliceAsBytes(writer.directory.items);
    try header.encode(encoder);
    try encoder.tagged(0xc6, std.math.cast(u32, directory.len) orelse return error.BlockTooLarge);
    try encoder.raw(directory);
    try writer.pieces.ensureUnusedCapacity(gpa, 3);
    writer.pieces.insertAssumeCapacity(0, try writer.scratch.toOwnedSlice(gpa));
    if (writer.entrances.states.len > 0) writer.pieces.appendAssumeCapacity(try gpa.dupe(u8, writer.entrances.states));
    writer.pieces.appendAssumeCapacity(try gpa.dupe(u8, summary));
    return writer.pieces.toOwnedSlice(gpa);
}

fn addMember(writer: *Writer, member: *const row.Member, position: usize) Allocator.Error!void {
    const link = member.link orelse row.Headers{ .offset = 0, .bytes = 0, .check = 0 };
    if (member.checksum) |checksum| try writer.checksums.append(writer.gpa, checksum);
    if (writer.entrances.all.len > 0) try writer.entrances.add(writer.gpa, member);
    // A row mostly has the fields of the block's first, in the same order.
    const names = &writer.rows.field_name;
    const is_usual = position < names.ends.items.len and std.mem.eql(u8, names.get(position), member.field);
    const values = .{
        .field = if (is_usual) position else try writer.fieldIndex(member.field),
        .header_start = if (member.headers.bytes == 0) member.headers.offset else @divExact(member.headers.offset, row.tar_block_bytes),
        .header_length = @divExact(member.headers.bytes, row.tar_block_bytes),
        .header_check = member.headers.check,
        .size = member.size,
        .link_length = @divExact(link.bytes, row.tar_block_bytes),
        .link_start = @divExact(link.offset, row.tar_block_bytes),
        .link_check = link.check,
    };
    inline for (@typeInfo(@TypeOf(values)).@"struct".field_names) |name| {
        const numbers = &@field(writer.rows, name);
        if (numbers.items.len == numbers.capacity) try numbers.ensureUnusedCapacity(writer.gpa, 1);
        numbers.appendAssumeCapacity(@field(values, name));
    }
}

fn fieldIndex(writer: *Writer, field: []const u8) Allocator.Error!usize {
    const names = &writer.rows.field_name;
    const found = try writer.field_indexes.getOrPutAdapted(writer.gpa, field, struct {
        names: *const column.Texts.Builder,

        pub fn hash(_: @This(), wanted: []const u8) u32 {
            return std.array_hash_map.hashString(wanted);
        }
        pub fn eql(context: @This(), wanted: []const u8, _: void, index: usize) bool {
            return std.mem.eql(u8, wanted, context.names.get(index));
        }
    }{ .names = names });
    if (!found.found_existing) try names.append(writer.gpa, field);
    return found.index;
}

fn flush(writer: *Writer) Error!void {
    try writer.pieces.ensureUnusedCapacity(writer.gpa, 1);
    writer.pieces.appendAssumeCapacity(try writer.gpa.dupe(u8, writer.scratch.items));
    writer.scratch.items.len = 0;
}

fn encodeBlock(writer: *Writer) Error!void {
    const gpa = writer.gpa;
    const row_count = writer.keys.ends.items.len;
    var prefix = writer.keys.get(0);
    for (1..row_count) |i| prefix.len = std.mem.findDiff(u8, prefix, writer.keys.get(i)) orelse prefix.len;
    try writer.rows.key_prefix.append(gpa, prefix);
    for (0..row_count) |i| try writer.rows.key_suffix.append(gpa, writer.keys.get(i)[prefix.len..]);
    for (writer.queries, 0..) |query, query_index| {
        try writer.metadata.query.append(gpa, query);
        for (0..row_count) |i| try writer.metadata.value.append(gpa, writer.values.get(i * writer.queries.len + query_index));
    }

    const encoder: msgpack.Encoder = .{ .gpa = gpa, .out = &writer.scratch };
    const start = writer.scratch.items.len;
    const has_checksums = writer.checksums.items.len > 0;
    std.debug.assert(!has_checksums or writer.checksums.items.len == writer.rows.field.items.len);
    const is_packed = writer.entrances.all.len > 0;
    std.debug.assert(has_checksums or !is_packed);
    try encoder.array(if (is_packed) 4 else if (has_checksums) 3 else 2);
    try column.encodeTable(Block.Rows, encoder, &writer.rows);
    writer.digest = std.hash.Wyhash.hash(writer.digest, writer.scratch.items[start + 1 ..]);
    try column.encodeTable(Block.Metadata, encoder, &writer.metadata);
    if (has_checksums) try column.Numbers.encode(encoder, writer.checksums);
    if (is_packed) try writer.entrances.encode(encoder);
    const block = writer.scratch.items[start..];
    if (block.len > Block.bytes_max) return error.BlockTooLarge;
    try writer.directory.append(gpa, .{
        .offset = undefined,
        .bytes = @intCast(block.len),
        .check = Header.Entry.checkOf(block, writer.directory.items.len),
    });

    column.clearBuilders(&writer.rows);
    column.clearBuilders(&writer.metadata);
    writer.checksums.clearRetainingCapacity();
    writer.keys.clearRetainingCapacity();
    writer.values.clearRetainingCapacity();
    writer.field_indexes.clearRetainingCapacity();
}
