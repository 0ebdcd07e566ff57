//! `synthetic-shards DIR START END ROWS` writes the shards numbered from START up to END, each with
//! ROWS rows and an index that `ultar-index` finds current.
//!
//! A shard is its first header and then a hole: building a key index reads nothing else of it.

const std = @import("std");
const Allocator = std.mem.Allocator;
const indexer = @import("indexer");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");

const Shard = struct { path: [:0]const u8, first_row_number: u64, row_count: u64 };

/// Each has sizes from `bytes_min` to that plus `spread`.
const fields = .{
    .{ .name = "txt", .bytes_min = 300, .spread = 2400 },
    .{ .name = "json", .bytes_min = 60, .spread = 12 },
};

pub fn main(init: std.process.Init) !void {
    const words = try init.minimal.args.toSlice(init.arena.allocator());
    if (words.len != 5) std.process.fatal("usage: synthetic-shards DIR START END ROWS", .{});
    var numbers: [3]u64 = undefined;
    for (&numbers, words[2..]) |*number, word| number.* = try std.fmt.parseInt(u32, word, 10);
    const start, const end, const row_count = numbers;
    if (start > end or row_count == 0) std.process.fatal("START must be at most END, and ROWS at least 1", .{});

    var arena: std.heap.ArenaAllocator = .init(init.gpa);
    defer arena.deinit();
    for (start..end) |shard_index| {
        _ = arena.reset(.retain_capacity);
        const path = try arena.allocator().print("{s}/{d:0>6}.tar", .{ words[1], shard_index });
        try write(init.io, arena.allocator(), .{
            .path = try arena.allocator().dupeSentinel(u8, path, 0),
            .first_row_number = shard_index * row_count,
            .row_count = row_count,
        });
    }
}

/// SplitMix64's finalizer, a bijection, so keys are distinct. `synthetic_keys.py` has the same.
fn mix(number: u64) u64 {
    var bits = number;
    bits = (bits ^ bits >> 30) *% 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) *% 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

fn write(system: std.Io, arena: Allocator, shard: Shard) !void {
    var writer: utix.Writer = .{ .gpa = arena, .format = .msgpack, .queries = &.{} };
    var first_header: tar.header.Block = undefined;
    var offset: u64 = 0;
    for (shard.first_row_number..shard.first_row_number + shard.row_count) |row_number| {
        var bits = mix(row_number);
        const key = std.fmt.bytesToHex(std.mem.toBytes(std.mem.nativeToBig(u64, bits)), .lower);
        var members: [fields.len]utix.Member = undefined;
        inline for (fields, &members) |field, *member| {
            bits = mix(bits +% 1);
            member.* = .{
                .field = field.name,
                .headers = .{ .offset = offset, .bytes = tar.block_bytes, .check = @truncate(bits) },
                .size = field.bytes_min + (bits >> 32) % field.spread,
            };
            if (offset == 0) {
                first_header = try headerOf(arena, &(key ++ ("." ++ field.name).*), member.size);
                member.headers.check = tar.scanner.check(&first_header);
            }
            offset += tar.block_bytes + tar.header.padded(member.size);
        }
        try writer.add(&key, &members, &.{});
    }

    const shard_bytes = offset + 2 * tar.block_bytes;
    try writeFile(system, shard.path, &.{&first_header}, shard_bytes);
    var stat: io.Stat = undefined;
    if (io.blocking.statFile(shard.path, &stat) != .SUCCESS) return error.ShardVanished;
    const shape: indexer.Shape = .init(&.{}, .{});
    const pieces = try writer.finish(.{
        .shard_bytes = shard_bytes,
        .shard_mtime_ns = stat.mtime_ns,
        .first_header_check = tar.scanner.firstCheck(&first_header),
        .options = shape.fingerprint(),
        .end_marker_offset = offset,
    }, try indexer.Summary.encode(arena, &shape, &.{
        .tally = .{ .end_offset = offset },
        .row_count = shard.row_count,
        .shard_bytes = shard_bytes,
        .ending = .clean,
        .invalid_json = .{},
        .collapsed = .{},
        .unmatched_fields = &.{},
    }));
    try writeFile(system, try std.mem.concat(arena, u8, &.{ shard.path, utix.suffix }), pieces, null);
}

fn headerOf(arena: Allocator, name: []const u8, size: u64) !tar.header.Block {
    const payload = try arena.alloc(u8, size);
    @memset(payload, 0);
    var bytes: std.Io.Writer.Allocating = .init(arena);
    var archive: std.tar.Writer = .{ .underlying_writer = &bytes.writer };
    try archive.writeFileBytes(name, payload, .{});
    return bytes.written()[0..tar.block_bytes].*;
}

/// Unlike `io.Output`, it does not wait for the disk. A hole extends the file to `file_bytes`.
fn writeFile(system: std.Io, path: []const u8, pieces: []const []const u8, file_bytes: ?u64) !void {
    const file = try std.Io.Dir.cwd().createFile(system, path, .{});
    defer file.close(system);
    for (pieces) |piece| try file.writeStreamingAll(system, piece);
    if (file_bytes) |bytes| try file.setLength(system, bytes);
}
