//! Decides whether what a read has brought is what the rows that need it expect.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Failure = @import("catalog").Failure;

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
        } else if (batch.homeOf(need)) |home| {
            if (read.vectors.len == 0) @memcpy(home, read.buffer[start + range.header_bytes ..][0..home.len]);
        } else if (need.entry_index) |entry_index| batch.entries.items[entry_index].data = read.buffer.ptr + start + range.header_bytes;
    }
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
        return .init(gpa, .damaged_shard, path, "this copy of a table is damaged at byte {d}; delete it, and join again", .{range.offset});
    }
    if (range.check == .none) {
        return .init(gpa, .damaged_shard, path, "its size has changed since the script opened it; wait for its writer to finish", .{});
    }
    if (read.stat.?.bytes != range.source.bytes) return .resized(gpa, path, .{ .before = range.source.bytes, .now = read.stat.?.bytes });
    if (range.end() - read.offset > read.done_bytes) return .stale(gpa, path, "it ends before byte {d}", .{range.end()});
    if (range.check == .end_marker) return .appended(gpa, path, range.offset);
    return .stale(gpa, path, "the member at byte {d} has other headers", .{range.offset + range.header_bytes});
}
