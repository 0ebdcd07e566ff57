//! Decides whether what a read has brought is what the rows that need it expect.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const Batch = @import("Batch.zig");
const Failure = @import("catalog").Failure;

const restore = "restore the shard from a copy or, if it was changed on purpose, run `ultar-index --force` on it";

/// Points each entry that the read serves at its bytes, or fails its row.
pub fn apply(gpa: Allocator, finished: *const Batch.Read) Allocator.Error!void {
    const batch = finished.batch;
    const read = &finished.read;
    var next: ?u32 = finished.first_need;
    while (next) |need_index| {
        const need = &batch.needs.items[need_index];
        next = need.sibling;
        const range = &need.range;
        const start = range.offset - read.offset;
        const is_whole = read.errno == .SUCCESS and (read.stat.?.bytes == range.source.bytes or range.check == .piece) and
            range.end() - read.offset <= read.done_bytes;
        if (!is_whole or !range.passes(read.buffer[start..][0 .. range.header_bytes + range.size])) {
            try batch.fail(gpa, need.row_index, explain(gpa, need, read));
        } else if (range.check == .piece) {
            batch.pieces.items[need.entry_index.?].stored = read.buffer[start..][0..range.size];
        } else if (need.entry_index) |entry_index| {
            const in_buffer = read.buffer[start + range.header_bytes ..][0..range.size];
            const payload = batch.destinationOf(need) orelse in_buffer;
            if (need.has_destination and read.vectors.len == 0) @memcpy(payload, in_buffer);
            batch.entries.items[entry_index].data = payload.ptr;
            if (!range.matchesChecksum(payload)) try batch.fail(gpa, need.row_index, mismatch(gpa, batch, need, read.buffer[start..][0..range.header_bytes]));
        } else if (!range.matchesChecksum(read.buffer[start..][0..range.size])) {
            try batch.fail(gpa, need.row_index, .at(gpa, .damaged_shard, .{ .path = range.source.path.?, .offset = range.offset }, "the {d} bytes " ++
                "from byte {d} fail their checksum; " ++ restore, .{ range.size, range.offset }));
        }
    }
}

fn mismatch(gpa: Allocator, batch: *const Batch, need: *const Batch.Need, headers: []const u8) Failure {
    const range = &need.range;
    const entry = batch.entries.items[need.entry_index.?];
    var parts: tar.name.Parts = .{ .key = batch.keyOf(need.row_index), .field = batch.text.items[entry.field_offset..][0..entry.field_bytes] };
    // A script's rows have no keys, and it names their entries as it likes.
    var name_buffer: tar.header.NameBuffer = undefined;
    const scanned = tar.scanner.scan(headers, &name_buffer);
    if (parts.key.len == 0 and scanned == .member) parts = tar.name.split(scanned.member.name, .@"first-dot") orelse parts;
    const offset = range.offset + range.header_bytes;
    return .at(gpa, .damaged_shard, .{ .path = range.source.path.?, .offset = offset }, "the field '{f}' of the key '{f}', at byte {d}, fails its checksum; " ++ restore, .{
        tar.printable(parts.field), tar.printable(parts.key), offset,
    });
}

fn explain(gpa: Allocator, need: *const Batch.Need, read: *const io.Files.Read) Failure {
    const range = &need.range;
    const path = range.source.path.?;
    if (range.check == .piece and read.errno == .NOENT) {
        return .init(gpa, .stale_index, path, "this pack is gone; if `gc` has run since the dataset was opened, open it again", .{});
    }
    if (read.errno != .SUCCESS) return .unreadable(gpa, .damaged_shard, read);
    if (range.check == .piece) return .damagedPack(gpa, path, range.offset);
    if (range.check == .payload) {
        return .at(gpa, .damaged_shard, .{ .path = path, .offset = range.offset }, "this copy of a table is damaged at byte {d}; delete it, and join again", .{range.offset});
    }
    if (range.check == .none) {
        return .init(gpa, .damaged_shard, path, "its size has changed since it was opened; wait for its writer to finish", .{});
    }
    if (read.stat.?.bytes != range.source.bytes) return .resized(gpa, path, .{ .before = range.source.bytes, .now = read.stat.?.bytes });
    if (range.end() - read.offset > read.done_bytes) return .stale(gpa, .{ .path = path, .offset = range.end() }, "it ends before byte {d}", .{range.end()});
    if (range.check == .end_marker) return .appended(gpa, path, range.offset);
    const offset = range.offset + range.header_bytes;
    return .stale(gpa, .{ .path = path, .offset = offset }, "the member at byte {d} has other headers", .{offset});
}
