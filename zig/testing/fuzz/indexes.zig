//! Damaged indexes of every format, placed ones too, through all that reads an index.

const std = @import("std");
const indexer = @import("indexer");
const utix = @import("utix");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");
const containers = @import("containers.zig");
const indexing = @import("../indexing.zig");
const mutate = @import("mutate.zig");
const reading = @import("reading.zig");
const Header = utix.Header;

pub fn run(case: *Case) !bool {
    const shard: Shard = try .create(case, 'a');
    const format = case.pick(utix.Format, &.{ .msgpack, .msgpack, .msgpack, .rows, .jsonl });
    var index = try indexing.indexOf(case, shard, format);
    const is_placed = format == .msgpack and case.oneIn(3);
    const placements = if (format == .msgpack) try placeAll(case, shard, index) else &.{};
    if (is_placed) index = try utix.placed.place(case.arena, index, placements);
    if (format == .msgpack and !case.oneIn(16)) index = try forge(case, index) else for (0..mutate.rounds(case)) |_| {
        index = try if (format == .jsonl) mutate.text(case, index, mutate.json_words) else mutate.msgpack(case, index);
    }
    try case.storage.put(shard.index_path, &.{index});
    // A pack's size is not known before it is read, so only the limit on a piece bounds one.
    case.allow(.{ .fixed_bytes = if (is_placed) 128 << 20 else 5 << 20, .input_bytes = index.len + shard.bytes.len });

    const gpa = case.heap.allocator();
    if (utix.placed.place(gpa, index, placements)) |placed| gpa.free(placed) else |_| {}
    const is_whole = try reading.readAll(case, .{
        .path = shard.path,
        .index_path = shard.index_path,
        .bytes = shard.bytes.len,
        .packs_folder = if (is_placed) "packs/" else null,
    });
    const mode = case.pick(indexer.Options.Mode, &.{ .inspect, .update });
    const report = (try indexing.run(case, &.{shard}, .{ .options = .{ .mode = mode, .format = format, .meta_rules = Shard.meta_rules } }))[0];
    var json: std.Io.Writer.Allocating = .init(case.arena);
    try report.writeJson(case.arena, &json.writer, shard.path, shard.index_path);
    return is_whole;
}

/// Those of zips, gzipped tars and token pairs.
pub fn ofContainers(case: *Case) !bool {
    const shard = try case.pick(*const fn (*Case) anyerror!Shard, &.{ containers.zip, containers.gzip, containers.pair })(case);
    const index = try forge(case, try indexing.indexOf(case, shard, .msgpack));
    try case.storage.put(shard.index_path, &.{index});
    case.allow(.{ .fixed_bytes = 8 << 20, .input_bytes = index.len + reading.inflation * shard.bytes.len });
    const is_whole = try reading.readChecked(case, shard, &.{});
    _ = try indexing.run(case, &.{shard}, .{ .options = .{ .mode = case.pick(indexer.Options.Mode, &.{ .inspect, .update }) } });
    return is_whole;
}

/// The shard itself serves as the pack, with each payload in two pieces.
fn placeAll(case: *Case, shard: Shard, index: []const u8) ![]const utix.placed.Placement {
    try case.storage.put("packs/0000000000000001.pack", &.{shard.bytes});
    var placements: std.ArrayList(utix.placed.Placement) = .empty;
    const header: Header = try .decode(index, index.len);
    for (0..header.blockCount()) |block_index| {
        const block = try utix.image.block(index, &header, block_index);
        for (0..block.rows.field.count) |member_index| {
            const member = block.member(member_index);
            var offset: u32 = @intCast(member.payloadOffset());
            const half: u32 = @intCast(member.size / 2);
            if (member.link == null) for ([_]u32{ half, @intCast(member.size - half) }) |bytes| if (bytes > 0) {
                const check = utix.cells.check(shard.bytes[offset..][0..bytes]);
                try placements.append(case.arena, .{ .shard_offset = offset, .piece = .{ .pack = 1, .offset = offset, .stored_bytes = bytes, .raw_bytes = bytes, .check = check } });
                offset += bytes;
            };
        }
    }
    return placements.items;
}

/// Damages a block, the summary, the directory or the header, and makes all checks right again.
fn forge(case: *Case, index: []const u8) ![]u8 {
    var header: Header = try .decode(index, index.len);
    const entries = try case.arena.alloc(Header.Entry, header.blockCount());
    const parts = try case.arena.alloc([]const u8, entries.len + 1);
    for (entries, parts[0..entries.len], 0..) |*entry, *part, i| {
        entry.* = try header.decodeEntry(index[header.entryOffset(i)..][0..@sizeOf(Header.Entry)]);
        part.* = index[entry.offset..][0..entry.bytes];
    }
    parts[entries.len] = index[header.summary_offset..];
    const states = index[if (entries.len == 0) header.blocksOffset() else entries[entries.len - 1].offset + entries[entries.len - 1].bytes..header.summary_offset];
    const target = case.pick(enum { block, summary, directory, header }, &.{ .block, .block, .block, .block, .block, .summary, .directory, .header });
    if (target == .block or target == .summary) for (0..mutate.rounds(case)) |_| {
        const part = &parts[if (target == .summary or entries.len == 0) entries.len else case.below(entries.len)];
        const entrance_bytes = if (utix.Block.decode(part.*, header.row_count)) |block| block.entrances.len else |_| 0;
        const start = if (entrance_bytes > 0 and !case.oneIn(3)) part.len - entrance_bytes else 0;
        part.* = try mutate.splice(case, part.*, start, part.len, try mutate.msgpack(case, part.*[start..]));
    };

    header.summary_offset = header.blocksOffset();
    for (entries, parts[0..entries.len], 0..) |*entry, part, i| {
        entry.* = .{ .offset = header.summary_offset, .bytes = @intCast(part.len), .check = Header.Entry.checkOf(part, i) ^ @as(u32, @truncate(header.digest)) };
        header.summary_offset += part.len;
    }
    header.summary_offset += states.len;
    header.summary_check = Header.hash(parts[entries.len]);
    header.index_bytes = header.summary_offset + parts[entries.len].len;
    if (target == .directory) mutate.inPlace(case, std.mem.sliceAsBytes(entries));
    // The first field is the version, by which the others are encoded.
    if (target == .header) inline for (@typeInfo(Header).@"struct".field_names[1..]) |name| {
        if (case.oneIn(8)) @field(header, name) = mutate.number(case);
    };
    var out: std.ArrayList(u8) = .empty;
    const encoder: utix.msgpack.Encoder = .{ .gpa = case.arena, .out = &out };
    try header.encode(encoder);
    try encoder.raw(index[out.items.len..][0..5]);
    try encoder.raw(std.mem.sliceAsBytes(entries));
    for (parts[0..entries.len]) |part| try encoder.raw(part);
    try encoder.raw(states);
    try encoder.raw(parts[entries.len]);
    return out.items;
}
