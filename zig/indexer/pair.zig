//! Indexes Megatron's `.bin` from its `.idx`, and from our `.keys` if there is one.
//!
//! docs/formats.md describes all three. The `.bin` itself is read only for checksums.

const std = @import("std");
const utix = @import("utix");
const Encoder = @import("Encoder.zig");
const Input = @import("Input.zig");
const Reading = @import("Reading.zig");
const Shape = @import("Shape.zig");
const Keys = @import("PairKeys.zig");

pub const suffix = ".bin";
pub const idx_suffix = ".idx";
pub const keys_suffix = ".keys";

const magic = "MMIDIDX\x00\x00";
const head_bytes = magic.len + 8 + 1 + 8 + 8;
/// By their codes in an `.idx`, which count from 1.
const dtypes = [_]Keys.Dtype{ .uint8, .int8, .int16, .int32, .int64, .float64, .float32, .uint16 };
const mismatch = "; they are not of one pair, or one is cut short: fetch or write both again";

/// `facts` has what the header says about the shard.
pub fn index(reading: *Reading, bin: *const Reading.File, shape: *const Shape, facts: utix.Header) Reading.Error!Encoder.Product {
    var arena_state: std.heap.ArenaAllocator = .init(reading.context.gpa);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    const stem = bin.path[0 .. bin.path.len - suffix.len];
    const idx = try reading.open(try std.mem.concatWithSentinel(arena, u8, &.{ stem, idx_suffix }, 0)) orelse
        return reading.fail(bin, 0, "it is not a tar, and has no .idx beside it as Megatron's tokens have; check the path, or fetch that too", .{});
    defer reading.close(idx);
    const keys_file = try reading.open(try std.mem.concatWithSentinel(arena, u8, &.{ stem, keys_suffix }, 0));
    defer if (keys_file) |file| reading.close(file);

    var documents: Documents = undefined;
    try documents.init(reading, &idx);
    defer documents.deinit();
    var keys: Keys = try .init(arena, reading, if (keys_file) |*file| file else null, std.fs.path.basenamePosix(stem), documents.dtype);
    defer keys.deinit();
    try keys.readHead();
    try keys.requireSum(.idx, &idx);

    var token_bytes: u64 = 0;
    for (keys.fields.items) |field| token_bytes += field.dtype.bytes();
    if (bin.bytes() != documents.token_count *| token_bytes) {
        return reading.fail(bin, null, "it has {d} bytes, but its .idx is for {d}" ++ mismatch, .{ bin.bytes(), documents.token_count *| token_bytes });
    }
    return encode(reading, arena, bin, shape, facts, &documents, &keys);
}

/// Gives the count of each document's tokens, from the three arrays of an `.idx`.
const Documents = struct {
    dtype: Keys.Dtype,
    count: u64,
    token_count: u64 = 0,
    sequence_count: u64,
    lengths: Input,
    pointers: Input,
    ends: Input,
    /// The next one, and where it must lie.
    sequence: u64 = 0,
    pointer: u64 = 0,

    fn init(documents: *Documents, reading: *Reading, idx: *const Reading.File) Reading.Error!void {
        var head: Input = .init(reading, idx, 0, @min(head_bytes, idx.bytes()));
        defer head.deinit();
        if (idx.bytes() < head_bytes or !std.mem.eql(u8, try head.take(magic.len), magic)) {
            return reading.fail(idx, 0, "this is not the index of Megatron's tokens, which starts with MMIDIDX; check the path, or fetch it again", .{});
        }
        const version = try head.int(u64);
        const code = try head.int(u8);
        const count = try head.int(u64);
        const bound_count = try head.int(u64);
        if (version != 1 or code == 0 or code > dtypes.len) {
            return reading.fail(idx, magic.len, "it has version {d} and the dtype {d}, which are not known; write it with megatron.core", .{ version, code });
        }
        const end = head_bytes +| 12 *| count +| 8 *| bound_count;
        // A multimodal one ends with a byte for each sequence.
        if (bound_count == 0 or (idx.bytes() != end and idx.bytes() != end +| count)) {
            return reading.fail(idx, null, "it has {d} bytes, but its header needs {d}; fetch or write it again", .{ idx.bytes(), end });
        }
        const pointers_offset = head_bytes + 4 * count;
        documents.* = .{
            .dtype = dtypes[code - 1],
            .count = bound_count - 1,
            .sequence_count = count,
            .lengths = .init(reading, idx, head_bytes, pointers_offset),
            .pointers = .init(reading, idx, pointers_offset, pointers_offset + 8 * count),
            .ends = .init(reading, idx, pointers_offset + 8 * count, end),
        };
        var lengths = documents.lengths;
        defer lengths.deinit();
        for (0..count) |_| documents.token_count +|= try lengths.int(u32);
    }

    fn deinit(documents: *Documents) void {
        inline for (.{ "lengths", "pointers", "ends" }) |name| @field(documents, name).deinit();
    }

    fn next(documents: *Documents) Reading.Error!u64 {
        const end = try documents.ends.int(u64);
        if (end < documents.sequence or end > documents.sequence_count) return fail(&documents.ends, "its documents are out of order");
        var token_count: u64 = 0;
        while (documents.sequence < end) : (documents.sequence += 1) {
            const length: u64 = try documents.lengths.int(u32);
            if (try documents.pointers.int(u64) != documents.pointer) return fail(&documents.pointers, "a sequence does not start where the one before ends");
            documents.pointer +|= length * documents.dtype.bytes();
            token_count +|= length;
        }
        return token_count;
    }

    fn fail(input: *Input, comptime cause: []const u8) error{Failed} {
        return input.reading.fail(input.file, input.position - 8, "at byte {d}, " ++ cause ++ "; fetch or write it again", .{input.position - 8});
    }
};

fn encode(reading: *Reading, arena: std.mem.Allocator, bin: *const Reading.File, shape: *const Shape, facts: utix.Header, documents: *Documents, keys: *Keys) Reading.Error!Encoder.Product {
    const gpa = reading.context.gpa;
    const fields = keys.fields.items;
    const members = try arena.alloc(utix.Member, fields.len);
    const payloads = try arena.alloc(Input, fields.len);
    var start: u64 = 0;
    for (members, payloads, fields) |*member, *payload, field| {
        member.* = .{ .field = field.name, .headers = .{ .offset = start, .bytes = 0, .check = 0 }, .size = 0 };
        payload.* = .init(reading, bin, start, start + documents.token_count * field.dtype.bytes());
        start = payload.end;
    }
    defer for (payloads) |*payload| payload.deinit();
    const values = try arena.alloc([]const u8, shape.rules.queries.len);
    @memset(values, utix.msgpack.nil);
    var writer: utix.Writer = .{ .gpa = gpa, .format = .msgpack, .queries = shape.rules.queries };
    defer writer.deinit();

    var block_starts: std.ArrayList(u64) = .empty;
    var token_count: u64 = 0;
    if (try documents.next() != 0) return Documents.fail(&documents.ends, "its first sequences belong to no document");
    for (0..documents.count) |number| {
        const opens_block = number % utix.Block.row_count_max == 0;
        if (opens_block) try block_starts.append(arena, token_count);
        const count = try documents.next();
        if (count > documents.token_count - token_count) return Documents.fail(&documents.ends, "it changed while it was being indexed");
        token_count += count;
        for (members, payloads, fields) |*member, *payload, field| {
            member.headers.offset += member.size;
            member.size = count * field.dtype.bytes();
            if (shape.checksums) member.checksum = try payload.sum(member.size, if (opens_block) 0 else member.checksum.?);
        }
        writer.add(try keys.next(number), members, values) catch return error.OutOfMemory;
    }
    if (documents.sequence < documents.sequence_count) return Documents.fail(&documents.ends, "its last sequences belong to no document");
    try block_starts.append(arena, token_count);
    try keys.finish();
    if (shape.checksums) try keys.requireSum(.bin, bin);

    var summary: std.ArrayList(u8) = .empty;
    errdefer summary.deinit(gpa);
    const encoder: utix.msgpack.Encoder = .{ .gpa = gpa, .out = &summary };
    try encoder.map(Shape.key_count + 5);
    try shape.encode(encoder);
    try encoder.raw("\xa8warnings\x90\xa7notices\x90\xa7skipped\x80\xa9container\xa6tokens\xa6fields");
    try encoder.array(fields.len);
    for (fields) |field| {
        try encoder.array(2);
        for ([_][]const u8{ field.name, @tagName(field.dtype) }) |text| try encoder.text(text);
    }
    const map_bytes = summary.items.len;
    try encoder.bin(std.mem.sliceAsBytes(block_starts.items));

    var header = facts;
    header.container = @backingInt(utix.Container.tokens);
    header.payload_digest = @max(1, facts.first_header_check);
    const product = Encoder.finish(&writer, header, summary.items) catch return error.OutOfMemory;
    summary.shrinkRetainingCapacity(map_bytes);
    return .{ .pieces = product.pieces, .facts = product.facts, .summary = try summary.toOwnedSlice(gpa) };
}
