//! A view of one block: up to 256 rows and their metadata, as columns.
//!
//! `decode` validates all of it, so that the accessors cannot fail.

const column = @import("column.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");
const Block = @This();

rows: Rows,
metadata: Metadata,
/// One item a member, or none. They stand apart from `rows`, so that they leave the digest alone.
checksums: column.Numbers,
/// For tokens, the count of each row's members, and otherwise 0. Each field's payloads then lie end
/// to end, and each checksum goes on from that of the row before.
chain_stride: u32 = 0,
/// For a packed shard, a table that `entrances.zig` decodes.
entrances: []const u8 = "",

/// Part of the format. A shuffled read of a huge dataset fetches one block for one row, and at
/// this size that is a page or two.
pub const row_count_max = 256;

/// Bounds what a reader allocates on a directory's word.
pub const bytes_max = 1 << 30;

/// The most header blocks that one member can have.
const header_block_count_max = row.header_bytes_max / row.tar_block_bytes;

pub const Rows = struct {
    /// One text: what all the keys start with.
    key_prefix: column.Texts,
    // One item a row:
    key_suffix: column.Texts,
    member_end: column.Numbers,
    /// The distinct fields, which `field` points into.
    field_name: column.Texts,
    // One item a member; places and lengths of headers count tar blocks:
    field: column.Numbers,
    header_start: column.Numbers,
    header_length: column.Numbers,
    header_check: column.Numbers,
    size: column.Numbers,
    /// Zero unless the member is a hard link.
    link_length: column.Numbers,
    link_start: column.Numbers,
    link_check: column.Numbers,
};

pub const Metadata = struct {
    query: column.Texts,
    /// One msgpack value for each query and row, all rows of the first query first.
    value: column.Texts,
};

/// The block points into `bytes`.
pub fn decode(bytes: []const u8, row_count: usize) msgpack.Error!Block {
    var decoder: msgpack.Decoder = .{ .rest = bytes };
    const part_count = try decoder.expect(.array);
    if (part_count < 2 or part_count > 4) return error.Damaged;
    const block: Block = .{
        .rows = try column.decodeTable(Rows, &decoder),
        .metadata = try column.decodeTable(Metadata, &decoder),
        .checksums = if (part_count > 2) try .decode(&decoder) else .zeros(0),
        .entrances = if (part_count > 3) try decoder.whole() else "",
    };
    const rows = &block.rows;
    const member_count = rows.field.count;
    inline for (.{ "header_start", "header_length", "header_check", "size", "link_length", "link_start", "link_check" }) |name| {
        if (@field(rows, name).count != member_count) return error.Damaged;
    }
    const start_max = row.offset_max / row.tar_block_bytes;
    const is_sound = decoder.rest.len == 0 and (part_count == 2 or block.checksums.count == member_count) and
        // Columns of width 0 cost no bytes, so their counts need a bound of their own.
        @max(member_count, rows.field_name.ends.count, block.metadata.value.ends.count) <= bytes.len + row_count and
        rows.key_prefix.ends.count == 1 and
        rows.key_suffix.ends.count == row_count and
        rows.member_end.count == row_count and rows.member_end.partitions(member_count) and
        (member_count == 0 or (rows.field_name.ends.count > 0 and rows.field.isAtMost(rows.field_name.ends.count - 1))) and
        rows.header_start.isAtMost(start_max) and rows.link_start.isAtMost(start_max) and
        rows.header_length.isAtMost(header_block_count_max) and rows.link_length.isAtMost(header_block_count_max) and
        rows.size.isAtMost(row.offset_max) and
        block.metadata.value.ends.count == block.queryCount() * row_count;
    return if (is_sound) block else error.Damaged;
}

pub fn rowCount(block: *const Block) usize {
    return block.rows.member_end.count;
}

/// The key is the two parts joined.
pub fn key(block: *const Block, row_index: usize) [2][]const u8 {
    return .{ block.rows.key_prefix.bytes, block.rows.key_suffix.get(row_index) };
}

/// The first of a row's members and the one after its last, for `member`.
pub fn memberSpan(block: *const Block, row_index: usize) struct { usize, usize } {
    return block.rows.member_end.span(row_index);
}

pub fn member(block: *const Block, index: usize) row.Member {
    const rows = &block.rows;
    const link_length = rows.link_length.get(index);
    return .{
        .field = rows.field_name.get(rows.field.get(index)),
        .headers = headers(rows.header_start.get(index), rows.header_length.get(index), rows.header_check.get(index)),
        .size = rows.size.get(index),
        .checksum = if (block.checksums.count == 0) null else @truncate(block.checksums.get(index)),
        .checksum_start = block.checksumStart(index),
        .link = if (link_length == 0) null else headers(rows.link_start.get(index), link_length, rows.link_check.get(index)),
    };
}

pub fn checksumStart(block: *const Block, member_index: usize) u32 {
    if (block.chain_stride == 0 or block.checksums.count == 0 or member_index < block.chain_stride) return 0;
    return @truncate(block.checksums.get(member_index - block.chain_stride));
}

/// A row at random misses the CPU's cache in every column. This asks for what locates its parts,
pub fn prefetchRow(block: *const Block, row_index: usize) void {
    const rows = &block.rows;
    inline for (.{ &rows.member_end, &rows.key_suffix.ends }) |ends| ends.prefetch(row_index);
    inline for (.{ rows.key_prefix.bytes.ptr, rows.field_name.ends.data, rows.field_name.bytes.ptr }) |start| @prefetch(start, .{});
}

/// and this, a little later, for the parts.
pub fn prefetchMembers(block: *const Block, row_index: usize) void {
    const rows = &block.rows;
    const first, _ = block.memberSpan(row_index);
    inline for (.{ "field", "header_start", "header_length", "header_check", "size" }) |name| @field(rows, name).prefetch(first);
    block.checksums.prefetch(first);
    @prefetch(rows.key_suffix.get(row_index).ptr, .{});
}

pub fn queryCount(block: *const Block) usize {
    return block.metadata.query.ends.count;
}

pub fn query(block: *const Block, query_index: usize) []const u8 {
    return block.metadata.query.get(query_index);
}

/// Encoded as msgpack. It is not validated until it is decoded.
pub fn value(block: *const Block, query_index: usize, row_index: usize) []const u8 {
    return block.metadata.value.get(query_index * block.rowCount() + row_index);
}

fn headers(start: u64, length: u64, check: u64) row.Headers {
    return .{
        .offset = if (length == 0) start else start * row.tar_block_bytes,
        .bytes = @intCast(length * row.tar_block_bytes),
        .check = @truncate(check),
    };
}
