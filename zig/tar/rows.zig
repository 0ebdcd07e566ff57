//! Turns a finished log into rows.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Log = @import("Log.zig");
const Members = @import("Members.zig");
const Runs = @import("Runs.zig");
const Salvage = @import("Salvage.zig");
const Scattered = @import("Scattered.zig");
const Tally = @import("Tally.zig");

pub const Row = @import("Row.zig");
pub const Member = Members.Member;

pub const Grouping = enum {
    /// The runs of one key form one row, unless a field repeats among them.
    key,
    /// Every run is a row, as in WebDataset.
    adjacent,
};

pub const Options = struct { grouping: Grouping = .key, cut: ?Salvage.Cut = null };

/// Calls `sink.add(*const Row)` for each row, in the order of their first members.
/// The log's memory is freed along the way, so it cannot be read again.
pub fn form(gpa: Allocator, log: *Log, options: Options, sink: anytype) !Tally {
    var scattered: Scattered = if (options.grouping == .key) try .init(gpa, log) else .{};
    defer scattered.deinit(gpa);
    const salvage: ?Salvage = if (options.cut) |cut| try .init(gpa, log, cut, scattered.hashes.len > 0) else null;
    var merged: Row = .init(gpa);
    defer merged.deinit(gpa);
    var runs: Runs = try .init(gpa, log);
    defer runs.deinit();

    const tally = &runs.members.tally;
    var repeated_before = false;
    while (true) {
        const position = runs.members.cursor.position;
        const run = try runs.next() orelse return tally.*;
        log.record_buffer.discardBefore(gpa, position);

        const verdict = try scattered.join(gpa, run, &merged);
        if (verdict == .taken) continue;
        const row = if (verdict == .merged) &merged else run;
        const repeats_first = verdict == .single and runs.repeats and !repeated_before;
        repeated_before = runs.repeats;
        if (verdict == .clashes or repeats_first) tally.repeated.add(row.key.items);

        if (salvage != null and !salvage.?.isWhole(row, runs.ahead == null)) {
            tally.partial.add(row.key.items);
            continue;
        }
        if (verdict == .merged) tally.merged.add(row.key.items);
        try sink.add(row);
    }
}
