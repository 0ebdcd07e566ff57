//! The older formats, `rows` and `jsonl`: one map a row, with no header and no checksums.
//!
//! They are read by converting them to the current format in memory, so there is one reader.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Format = @import("root.zig").Format;
const Writer = @import("Writer.zig");
const json = @import("json.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");
const text = @import("text.zig");

/// The nanoseconds of the mtime that the indexer gives the empty index of a shard without rows.
/// Nothing else tells it from an index that has lost its contents.
pub const empty_stamp_ns = 757_469_780;

pub const Row = struct {
    row_index: u64,
    key: []const u8,
    members: []const row.Member,
    queries: []const []const u8,
    values: []const []const u8,
};

pub fn encodeRow(encoder: msgpack.Encoder, format: Format, given: Row) Allocator.Error!void {
    const start = encoder.out.items.len;
    try encodeMap(encoder, given);
    if (format == .rows) return;

    var line: std.Io.Writer.Allocating = .init(encoder.gpa);
    defer line.deinit();
    var decoder: msgpack.Decoder = .{ .rest = encoder.out.items[start..] };
    json.fromMsgpack(&line.writer, &decoder) catch |err| switch (err) {
        error.WriteFailed => return error.OutOfMemory,
        error.Damaged => unreachable,
    };
    encoder.out.items.len = start;
    try encoder.raw(line.written());
    try encoder.raw("\n");
}

fn encodeMap(encoder: msgpack.Encoder, given: Row) Allocator.Error!void {
    var offset: u64 = std.math.maxInt(u64);
    var has_targets = false;
    var has_long_headers = false;
    for (given.members) |member| {
        offset = @min(offset, member.headers.offset);
        has_targets = has_targets or member.target != null;
        has_long_headers = has_long_headers or member.headers.bytes > headerBytesUsual(member.target orelse given.key, member.field);
    }
    try encoder.map(@as(usize, 6) + @intFromBool(given.queries.len > 0) + @intFromBool(has_targets) + @intFromBool(has_long_headers));
    try encoder.text("iidx");
    try encoder.uint(given.row_index);
    try encoder.text("str_idx");
    try encoder.text(given.key);
    try encoder.text("offset");
    try encoder.uint(offset);
    try encoder.text("keys");
    try encoder.array(given.members.len);
    for (given.members) |member| {
        const dotted = try std.mem.concat(encoder.gpa, u8, &.{ ".", member.field });
        defer encoder.gpa.free(dotted);
        try encoder.text(dotted);
    }
    try encoder.text("offsets");
    try encoder.array(given.members.len);
    for (given.members) |member| try encoder.uint(member.payloadOffset() - offset);
    try encoder.text("sizes");
    try encoder.array(given.members.len);
    for (given.members) |member| try encoder.uint(member.size);
    if (has_targets) {
        try encoder.text("targets");
        try encoder.array(given.members.len);
        for (given.members) |member| if (member.target) |name| try encoder.text(name) else try encoder.raw(msgpack.nil);
    }
    if (has_long_headers) {
        try encoder.text("header_sizes");
        try encoder.array(given.members.len);
        for (given.members) |member| try encoder.uint(member.headers.bytes);
    }
    if (given.queries.len == 0) return;
    try encoder.text("metadata");
    try encoder.map(given.queries.len);
    for (given.queries, given.values) |query, value| {
        try encoder.text(query);
        try encoder.raw(value);
    }
}

/// What a converted index has in place of a member's check: a hash of its name. Its `headers`
/// are then a stretch before the payload that is long enough to hold the real ones.
pub fn nameCheck(name: []const u8) u32 {
    return @truncate(std.hash.Wyhash.hash(0, name));
}

/// Spares reading all of a file that is something else, such as the shard itself.
pub fn mayStartWith(bytes: []const u8) bool {
    const rest = std.mem.trimStart(u8, text.withoutMark(bytes), blank);
    var decoder: msgpack.Decoder = .{ .rest = bytes };
    return rest.len == 0 or rest[0] == '{' or !std.meta.isError(decoder.expect(.map));
}

const blank = " \t\r\n";

pub const ConvertError = Allocator.Error || error{Damaged};

/// Returns the same rows in the current format. On `error.Damaged`, `place` is the offset of
/// the row at fault.
pub fn convert(gpa: Allocator, bytes: []const u8, mtime_ns: u64, place: *u64) ConvertError![]u8 {
    place.* = 0;
    if (bytes.len == 0 and mtime_ns % std.time.ns_per_s != empty_stamp_ns) return error.Damaged;
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    // A writer may leave out the queries for which a row has no value, so gather them first.
    var queries: std.array_hash_map.String(void) = .empty;
    var maps: Maps = .{ .gpa = gpa, .bytes = bytes, .place = place };
    defer maps.line.deinit(gpa);
    const has_metadata = std.mem.find(u8, bytes, "metadata") != null;
    if (has_metadata) while (try maps.next()) |map| {
        var entries = try map.metadataEntries();
        for (0..entries.count) |_| {
            const query = try entries.decoder.expect(.text);
            if (!queries.contains(query)) try queries.put(arena.allocator(), try arena.allocator().dupe(u8, query), {});
            if (queries.count() > query_count_max) return error.Damaged;
            _ = try entries.decoder.whole();
        }
    };

    var writer: Writer = .{ .gpa = gpa, .format = .msgpack, .queries = queries.keys() };
    defer writer.deinit();
    const values = try arena.allocator().alloc([]const u8, queries.count());
    var row_arena: std.heap.ArenaAllocator = .init(gpa);
    defer row_arena.deinit();
    maps.offset = 0;
    while (try maps.next()) |map| {
        _ = row_arena.reset(.retain_capacity);
        @memset(values, msgpack.nil);
        var entries = try map.metadataEntries();
        if (has_metadata) for (0..entries.count) |_| {
            const query_index = queries.getIndex(try entries.decoder.expect(.text)).?;
            values[query_index] = try entries.decoder.whole();
        };
        const key = try map.scalar("str_idx", .text);
        writer.add(key, try map.members(row_arena.allocator(), key), values) catch |err| return fromWriter(err);
    }

    const pieces = writer.finish(.{}, msgpack.nil) catch |err| return fromWriter(err);
    defer gpa.free(pieces);
    defer for (pieces) |piece| gpa.free(piece);
    return std.mem.concat(gpa, u8, pieces);
}

/// Every row pays a byte for every query, so their number must not follow the file's length.
const query_count_max = 1024;

fn fromWriter(err: Writer.Error) ConvertError {
    return if (err == error.OutOfMemory) error.OutOfMemory else error.Damaged;
}

/// The rows of a file in either format.
const Maps = struct {
    gpa: Allocator,
    bytes: []const u8,
    place: *u64,
    offset: usize = 0,
    line: std.ArrayList(u8) = .empty,

    fn next(maps: *Maps) ConvertError!?Map {
        const is_json = std.mem.startsWith(u8, std.mem.trimStart(u8, text.withoutMark(maps.bytes), blank), "{");
        var rest = maps.bytes[maps.offset..];
        if (is_json) rest = std.mem.trimStart(u8, text.withoutMark(rest), blank);
        if (rest.len == 0) return null;
        maps.place.* = maps.bytes.len - rest.len;

        var decoder: msgpack.Decoder = .{ .rest = rest };
        const encoded = if (is_json) std.mem.sliceTo(rest, '\n') else try decoder.whole();
        maps.offset = maps.place.* + encoded.len;
        if (!is_json) return try .decode(encoded);
        maps.line.items.len = 0;
        json.toMsgpack(.{ .gpa = maps.gpa, .out = &maps.line }, encoded) catch |err| {
            return if (err == error.OutOfMemory) error.OutOfMemory else error.Damaged;
        };
        return try .decode(maps.line.items);
    }
};

/// One row, each value still encoded.
const Map = struct {
    str_idx: []const u8 = "",
    offset: []const u8 = "",
    keys: []const u8 = "",
    offsets: []const u8 = "",
    sizes: []const u8 = "",
    targets: []const u8 = "",
    header_sizes: []const u8 = "",
    metadata: []const u8 = msgpack.nil,

    const Items = struct { decoder: msgpack.Decoder, count: u32 };

    fn decode(encoded: []const u8) msgpack.Error!Map {
        var map: Map = .{};
        var decoder: msgpack.Decoder = .{ .rest = encoded };
        for (0..try decoder.expect(.map)) |_| {
            const key = try decoder.expect(.text);
            const value = try decoder.whole();
            inline for (@typeInfo(Map).@"struct".field_names) |name| {
                if (std.mem.eql(u8, key, name)) @field(map, name) = value;
            }
        }
        return map;
    }

    fn scalar(map: Map, comptime name: []const u8, comptime kind: std.meta.Tag(msgpack.Token)) !@FieldType(msgpack.Token, @tagName(kind)) {
        var decoder: msgpack.Decoder = .{ .rest = @field(map, name) };
        return decoder.expect(kind);
    }

    fn items(encoded: []const u8, comptime kind: std.meta.Tag(msgpack.Token)) msgpack.Error!Items {
        var decoder: msgpack.Decoder = .{ .rest = encoded };
        const count = try decoder.expect(kind);
        return .{ .decoder = decoder, .count = count };
    }

    fn metadataEntries(map: Map) msgpack.Error!Items {
        return items(if (std.mem.eql(u8, map.metadata, msgpack.nil)) "\x80" else map.metadata, .map);
    }

    fn members(map: Map, arena: Allocator, key: []const u8) ConvertError![]row.Member {
        const row_offset = try map.scalar("offset", .uint);
        var keys = try items(map.keys, .array);
        var offsets = try items(map.offsets, .array);
        var sizes = try items(map.sizes, .array);
        var targets = if (map.targets.len == 0) null else try items(map.targets, .array);
        var header_sizes = if (map.header_sizes.len == 0) null else try items(map.header_sizes, .array);
        if (offsets.count != keys.count or sizes.count != keys.count) return error.Damaged;

        const list = try arena.alloc(row.Member, keys.count);
        for (list) |*member| {
            const dotted = try keys.decoder.expect(.text);
            const offset = row_offset +| try offsets.decoder.expect(.uint);
            const size = try sizes.decoder.expect(.uint);
            const target: msgpack.Token = if (targets) |*present| try present.decoder.next() else .nil;
            if (offset == 0 or offset % row.tar_block_bytes != 0 or @max(offset, size) > row.offset_max) return error.Damaged;
            const name = if (target == .text) target.text else try std.mem.concat(arena, u8, &.{ key, dotted });
            const field = std.mem.cutPrefix(u8, dotted, ".") orelse return error.Damaged;
            const usual_bytes = headerBytesUsual(if (target == .text) target.text else key, field);
            const bytes = @min(offset, if (header_sizes) |*present| try present.decoder.expect(.uint) else usual_bytes);
            if (bytes % row.tar_block_bytes != 0 or bytes > row.header_bytes_max) return error.Damaged;
            member.* = .{
                .field = field,
                .headers = .{ .offset = offset - bytes, .bytes = @intCast(bytes), .check = nameCheck(name) },
                .size = size,
            };
        }
        return list;
    }
};

/// How far before a payload a reader looks for its headers, unless the row says. A name that fits
/// the last header block needs little more than that block. Any other is in a pax or long-name
/// header, among records of unknown length.
fn headerBytesUsual(stem: []const u8, field: []const u8) u32 {
    const name_bytes: u32 = @min(stem.len + 1 + field.len, 1 << 20);
    var fits = name_bytes <= 100;
    for ([_][]const u8{ stem, field }) |part| for (part) |byte| {
        fits = fits and std.ascii.isAscii(byte);
    };
    return std.mem.alignForward(u32, name_bytes + @as(u32, if (fits) 1024 else 8192), row.tar_block_bytes);
}
