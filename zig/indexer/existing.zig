//! Judges the index that a shard already has.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Context = @import("Context.zig");
const Shape = @import("Shape.zig");

/// What an index is compared with.
pub const Shard = struct {
    stat: io.Stat,
    /// Null until the shard's start has been read. An ETag vouches for that too.
    first_header_check: ?u32 = null,
    shape: Shape,
};

pub const OpenEnded = struct {
    facts: utix.Manifest.Facts,
    /// The tar block after the last of its members.
    end_offset: u64,
};

pub const Verdict = union(enum) {
    current: struct { facts: utix.Manifest.Facts, summary: []const u8 = "" },
    /// Ask again with the whole file.
    incomplete,
    /// It has no rows, so no read will ever check it, and the shard may have changed. Only a scan can tell.
    rowless,
    /// An older format cannot show that it has all the rows. It does if only zeros follow its last.
    open_ended: OpenEnded,
    /// The size that the index expects of its shard.
    stale: u64,
    /// The offset of the fault.
    damaged: u64,
    newer,
};

/// Gives `shard.shape` the options of its index that the run leaves open. `bytes` are the start or
/// the whole of that index; false means that the start is not enough.
pub fn recall(context: *const Context, arena: std.mem.Allocator, shard: *Shard, index: io.Stat, bytes: []const u8) error{OutOfMemory}!bool {
    if (!context.options.recalls()) return true;
    const header = utix.Header.decode(bytes, index.bytes) catch return true;
    if (header.options == shard.shape.fingerprint()) return true;
    if (bytes.len < index.bytes) return false;
    const summary = bytes[header.summary_offset..];
    if (utix.Header.hash(summary) != header.summary_check) return true;
    shard.shape.recall(arena, context.options, summary) catch |err| if (err == error.OutOfMemory) return error.OutOfMemory;
    // To accept one loss is not to accept the next.
    if (header.shard_bytes != shard.stat.bytes) shard.shape.salvage = context.options.salvage orelse false;
    return true;
}

/// `bytes` are the start or the whole of an index. When inspecting, the question is whether a
/// reader could use it; otherwise, whether a new scan would find the same. An index of an earlier
/// version is as current as any.
pub fn judge(context: *const Context, shard: Shard, index: io.Stat, bytes: []const u8) error{OutOfMemory}!Verdict {
    if (!utix.Header.hasMagic(bytes)) return judgeLegacy(context, shard, index, bytes);
    const header = utix.Header.decode(bytes, index.bytes) catch |err| return if (err == error.Newer) .newer else .{ .damaged = 0 };
    if (header.shard_bytes != shard.stat.bytes) return .{ .stale = header.shard_bytes };
    const facts: utix.Manifest.Facts = .of(&header);
    if (context.options.mode == .inspect) {
        return if (facts.row_count == 0 and header.shard_mtime_ns != shard.stat.mtime_ns) .rowless else .{ .current = .{ .facts = facts } };
    }

    const expected = headerFor(shard);
    const is_same = header.shard_mtime_ns == expected.shard_mtime_ns and
        (header.first_header_check == expected.first_header_check or shard.first_header_check == null) and
        (header.options == expected.options or context.options.mode == .refresh);
    if (!is_same) return .{ .stale = header.shard_bytes };
    if (bytes.len < index.bytes) return .incomplete;
    return .{ .current = .{ .facts = facts, .summary = utix.image.verify(bytes, &header) catch return .{ .damaged = 0 } } };
}

/// The shard that an index was made from, if that is still there and is neither this one nor a copy.
pub fn otherOwner(index: io.File, shard: Shard, buffer: []u8) ?[:0]const u8 {
    const origin = io.Output.originOf(index, buffer) orelse return null;
    var stat: io.Stat = undefined;
    var head: [tar.scanner.head_bytes]u8 = undefined;
    if (io.blocking.statFile(origin, &stat) != .SUCCESS) return null;
    const first_header_check = tar.scanner.firstCheck(io.blocking.readStart(origin, &head) orelse return null);
    return if (stat.bytes == shard.stat.bytes and first_header_check == shard.first_header_check) null else origin;
}

/// The fields of a header that come from the shard and the options.
pub fn headerFor(shard: Shard) utix.Header {
    return .{
        .shard_bytes = shard.stat.bytes,
        .shard_mtime_ns = shard.stat.mtime_ns,
        .first_header_check = shard.first_header_check orelse 0,
        .options = shard.shape.fingerprint(),
        .key_rule = @backingInt(shard.shape.key_rule),
    };
}

/// The older formats have no header, so a hash of what it would say goes into the nanoseconds of
/// the file's mtime. Where a file system or a copy loses them, the shard is scanned again.
pub fn stampFor(shard: Shard, is_empty: bool) u32 {
    if (is_empty) return utix.legacy.empty_stamp_ns;
    const header = headerFor(shard);
    const numbers = [11]u64{ 0, 0, 0, header.shard_bytes, header.shard_mtime_ns, header.first_header_check, header.options, 0, 0, 0, 0 };
    return @intCast(utix.Header.hash(std.mem.asBytes(&numbers)) % std.time.ns_per_s);
}

fn judgeLegacy(context: *const Context, shard: Shard, index: io.Stat, bytes: []const u8) error{OutOfMemory}!Verdict {
    if (context.options.mode != .inspect and index.mtime_ns % std.time.ns_per_s != stampFor(shard, false)) {
        return .{ .stale = shard.stat.bytes };
    }
    if (!utix.legacy.mayStartWith(bytes)) return .{ .damaged = 0 };
    if (bytes.len < index.bytes) return .incomplete;
    var place: u64 = 0;
    const found = readLegacy(context.gpa, bytes, index.mtime_ns, shard.stat.bytes, &place) catch |err| {
        return if (err == error.Damaged) .{ .damaged = place } else error.OutOfMemory;
    };
    if (context.options.mode != .inspect) return .{ .current = .{ .facts = found.facts } };
    return if (found.facts.row_count == 0) .rowless else .{ .open_ended = found };
}

/// The digest of an older index is that of its conversion, which is what a reader sees.
pub fn readLegacy(gpa: std.mem.Allocator, bytes: []const u8, mtime_ns: u64, shard_bytes: u64, place: *u64) !OpenEnded {
    const converted = try utix.legacy.convert(gpa, bytes, mtime_ns, place);
    defer gpa.free(converted);
    const header = utix.Header.decode(converted, converted.len) catch unreachable;
    var end_offset: u64 = 0;
    for (0..header.blockCount()) |block_index| {
        const block = try utix.image.block(converted, &header, block_index);
        for (0..block.memberSpan(block.rowCount() - 1)[1]) |i| end_offset = @max(end_offset, block.member(i).payloadOffset() +| block.member(i).size);
    }
    return .{
        .facts = .{ .bytes = shard_bytes, .row_count = header.row_count, .digest = header.digest },
        .end_offset = std.mem.alignBackward(u64, end_offset +| (tar.block_bytes - 1), tar.block_bytes),
    };
}
