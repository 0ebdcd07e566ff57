//! Where everything is in a segment, which follows from its number of rows. No I/O.
//!
//! A key's hash chooses a bucket. The directory says where that is, and its entries hold further
//! bits of the hash, and a row. docs/formats.md has the details.

const std = @import("std");
const Layout = @This();

/// A hash of the shards that the segment covers.
id: u64,
row_count: u64,
row_bits: u6,
bucket_bits: u6,
/// The top bits of the hash, which an entry leaves out. A build sorts one partition at a time.
partition_bits: u6,

/// Up to here, fewer than one lookup in 500 reads an index block in vain.
pub const row_count_max = 1 << 34;

/// A bucket has 128 to 256 entries on average, which is one small read.
const bucket_rows_bits = 8;
/// A bucket's entries are in the order of this many further bits, so a search scans only a few.
const cell_bits = 5;

pub const Entry = u64;

/// Opens the file, and says what it is. The list has the version that counts.
pub const Header = extern struct { magic: [16]u8 = "utix-key-segment".*, version: u64 = 1, id: u64, row_count: u64 };

/// An item of the directory. It needs no checksum: a wrong one fails its bucket's.
pub const Bucket = extern struct { start: u64, count: u32, check: u32 };

pub fn init(segment: struct { id: u64, row_count: u64 }) Layout {
    std.debug.assert(segment.row_count >= 1 and segment.row_count <= row_count_max);
    const row_bits: u6 = @intCast(std.math.log2_int_ceil(u64, segment.row_count));
    const bucket_bits = row_bits -| bucket_rows_bits;
    return .{ .id = segment.id, .row_count = segment.row_count, .row_bits = row_bits, .bucket_bits = bucket_bits, .partition_bits = bucket_bits / 2 };
}

pub fn hash(key: []const u8) u64 {
    return std.hash.Wyhash.hash(0, key);
}

pub fn bucketCount(layout: Layout) u64 {
    return @as(u64, 1) << layout.bucket_bits;
}

pub fn partitionCount(layout: Layout) u64 {
    return @as(u64, 1) << layout.partition_bits;
}

pub fn bucketOf(layout: Layout, key_hash: u64) u64 {
    return topBits(key_hash, layout.bucket_bits);
}

pub fn partitionOf(layout: Layout, key_hash: u64) u64 {
    return topBits(key_hash, layout.partition_bits);
}

pub fn entryOf(layout: Layout, key_hash: u64, row: u64) Entry {
    return key_hash << layout.partition_bits >> layout.row_bits << layout.row_bits | row;
}

pub fn rowOf(layout: Layout, entry: Entry) u64 {
    return entry & (@as(u64, 1) << layout.row_bits) - 1;
}

pub const bucket_cell_count = 1 << cell_bits;

/// Counts through the buckets of the entry's partition.
pub fn cellOf(layout: Layout, entry: Entry) u64 {
    return topBits(entry, layout.bucket_bits - layout.partition_bits + cell_bits);
}

/// The entries of a bucket that share a cell with `wanted`.
pub fn cellIn(layout: Layout, bucket: []const Entry, wanted: Entry) []const Entry {
    const cell = layout.cellOf(wanted);
    var start = cell % bucket_cell_count * bucket.len / bucket_cell_count;
    while (start > 0 and layout.cellOf(bucket[start - 1]) >= cell) start -= 1;
    while (start < bucket.len and layout.cellOf(bucket[start]) < cell) start += 1;
    var end = start;
    while (end < bucket.len and layout.cellOf(bucket[end]) == cell) end += 1;
    return bucket[start..end];
}

/// Covers the segment and the bucket's number too, so no other bucket can pass for this one.
pub fn checkOf(layout: Layout, bucket_index: u64, entries: []const Entry) u32 {
    return @truncate(std.hash.Wyhash.hash(layout.id +% bucket_index, std.mem.sliceAsBytes(entries)));
}

pub fn entryOffset(entry_index: u64) u64 {
    return @sizeOf(Header) + entry_index * @sizeOf(Entry);
}

/// Where the directory's item for a bucket is.
pub fn bucketOffset(layout: Layout, bucket_index: u64) u64 {
    return entryOffset(layout.row_count) + bucket_index * @sizeOf(Bucket);
}

pub fn fileBytes(layout: Layout) u64 {
    return layout.bucketOffset(layout.bucketCount());
}

/// In two steps, since a shift by 64 is not defined.
fn topBits(number: u64, count: u6) u64 {
    return number >> 1 >> 63 - count;
}
