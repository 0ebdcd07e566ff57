//! Decides whether what a read has brought is what the rows that need it expect.

const std = @import("std");
const Allocator = std.mem.Allocator;
const archive = @import("archive");
const io = @import("io");
const tar = @import("tar");
const Batch = @import("Batch.zig");
const Failure = @import("catalog").Failure;
const Problem = @import("catalog").Problem;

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
        const is_whole = read.errno == .SUCCESS and (read.stat.?.bytes == range.source.bytes or range.check == .piece or range.check == .state) and
            range.end() - read.offset <= read.done_bytes;
        if (!is_whole or !range.passes(read.buffer[start..][0 .. range.header_bytes + range.size])) {
            try batch.fail(gpa, need.row_index, explain(gpa, need, read));
        } else if (need.is_input) {
            batch.unpacking.setInput(need, read.buffer[start..][0 .. range.header_bytes + range.size]);
        } else if (range.check == .piece) {
            batch.pieces.items[need.entry_index.?].stored = read.buffer[start..][0..range.size];
        } else if (need.entry_index) |entry_index| {
            const headers = read.buffer[start..][0..range.header_bytes];
            const early = headers[if (range.check == .zip) archive.zip.headerBytes(headers, range.check_value).? else headers.len..];
            const in_buffer = read.buffer[start + headers.len - early.len ..][0..range.size];
            const payload = batch.destinationOf(need) orelse in_buffer;
            if (need.has_destination and read.vectors.len == 0) @memcpy(payload, in_buffer);
            if (need.has_destination and read.vectors.len > 0 and early.len > 0) prepend(payload, early[0..@min(early.len, payload.len)]);
            batch.entries.items[entry_index].data = payload.ptr;
            if (!range.matchesChecksum(payload)) {
                const place: Problem.Place = .{ .path = range.source.path.?, .offset = range.offset + headers.len - early.len };
                try batch.fail(gpa, need.row_index, mismatch(gpa, batch, need.row_index, entry_index, place, headers));
            }
        } else if (!range.matchesChecksum(read.buffer[start..][0..range.size])) {
            try batch.fail(gpa, need.row_index, .at(gpa, .damaged_shard, .{ .path = range.source.path.?, .offset = range.offset }, "the {d} bytes " ++
                "from byte {d} fail their checksum; " ++ restore, .{ range.size, range.offset }));
        }
    }
}

fn prepend(payload: []u8, start: []const u8) void {
    @memmove(payload[start.len..], payload[0 .. payload.len - start.len]);
    @memcpy(payload[0..start.len], start);
}

pub fn mismatch(gpa: Allocator, batch: *const Batch, row_index: usize, entry_index: usize, place: Problem.Place, headers: []const u8) Failure {
    const entry = batch.entries.items[entry_index];
    var parts: tar.name.Parts = .{ .key = batch.keyOf(row_index), .field = batch.text.items[entry.field_offset..][0..entry.field_bytes] };
    // A script's rows have no keys, and it names their entries as it likes.
    var name_buffer: tar.header.NameBuffer = undefined;
    const scanned = tar.scanner.scan(headers, &name_buffer);
    if (parts.key.len == 0 and scanned == .member) parts = tar.name.split(scanned.member.name, .@"first-dot") orelse parts;
    return .at(gpa, .damaged_shard, place, "the field '{f}' of the key '{f}', at byte {d}, fails its checksum; " ++ restore, .{
        tar.printable(parts.field), tar.printable(parts.key), place.offset.?,
    });
}

fn explain(gpa: Allocator, need: *const Batch.Need, read: *const io.Files.Read) Failure {
    const range = &need.range;
    const path = range.source.path.?;
    if (range.check == .piece and read.errno == .NOENT) {
        return .init(gpa, .stale_index, path, "this pack is gone; if `gc` has run since the dataset was opened, open it again", .{});
    }
    if (read.errno != .SUCCESS) return .unreadable(gpa, if (range.check == .state) .damaged_index else .damaged_shard, read);
    if (range.check == .state) return .damagedIndex(gpa, path, "the {d} bytes from byte {d} fail their checksum", .{ range.size, range.offset });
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
