//! Turns a finished log into rows.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Log = @import("Log.zig");
const Members = @import("Members.zig");
const Runs = @import("Runs.zig");
const Scattered = @import("Scattered.zig");
const Tally = @import("Tally.zig");
const name = @import("name.zig");

pub const Row = @import("Row.zig");
pub const Member = Members.Member;

pub const Grouping = enum {
    /// The runs of one key form one row, unless a field repeats among them.
    key,
    /// Every run is a row, as in WebDataset.
    adjacent,
};

/// What is known of the member at which a damaged shard's log ends.
pub const Cut = struct {
    name: []const u8,
    /// False if the name comes from a header that is itself damaged, or is missing.
    certain: bool,
};

pub const Options = struct { grouping: Grouping = .key, cut: ?Cut = null };

/// Calls `sink.add(*const Row)` for each row, in the order of their first members.
/// The log's memory is freed along the way, so it cannot be read again.
pub fn form(gpa: Allocator, log: *Log, options: Options, sink: anytype) !Tally {
    var scattered: Scattered = if (options.grouping == .key) try .init(gpa, log) else .{};
    defer scattered.deinit(gpa);
    const salvage: ?Salvage = if (options.cut) |cut| try .init(gpa, log, cut) else null;
    var merged: Row = .init(gpa);
    defer merged.deinit(gpa);
    var runs: Runs = try .init(gpa, log);
    defer runs.deinit();

    const tally = &runs.members.tally;
    var repeated_before = false;
    while (true) {
        const position = runs.members.cursor.position;
        const run = try runs.next() orelse return tally.*;
        log.tape.discardBefore(gpa, position);

        const verdict = try scattered.join(gpa, run, &merged);
        if (verdict == .taken) continue;
        const row = if (verdict == .merged) &merged else run;
        const repeats_first = options.grouping == .adjacent and runs.repeats and !repeated_before;
        repeated_before = runs.repeats;
        if (verdict == .clashes or repeats_first) tally.repeated.add(row.key.items);

        const place: Salvage.Place = if (scattered.hashes.len > 0) .scattered else if (runs.ahead == null) .last else .inner;
        if (salvage != null and !salvage.?.isWhole(row, place)) {
            tally.partial.add(row.key.items);
            continue;
        }
        if (verdict == .merged) tally.merged.add(row.key.items);
        try sink.add(row);
    }
}

/// Decides which rows before a cut are whole. Where that is in doubt, a row is left out.
const Salvage = struct {
    /// How many different fields the shard has shown.
    field_count: usize,
    run_count: u64,
    /// The archive that the cut is in; those before it are complete.
    archive_index: u64,
    cut_key: ?[]const u8,
    certain: bool,

    /// Where members lie apart, any row may have some beyond the cut; otherwise only the last.
    const Place = enum { inner, last, scattered };

    fn init(gpa: Allocator, log: *const Log, cut: Cut) Row.Error!Salvage {
        var arena: std.heap.ArenaAllocator = .init(gpa);
        defer arena.deinit();
        var fields: Row.FieldSet = .empty;
        var runs: Runs = try .init(gpa, log);
        defer runs.deinit();
        var run_count: u64 = 0;
        while (try runs.next()) |run| : (run_count += 1) for (run.fields.items) |field| {
            if (fields.contains(field)) continue;
            try fields.put(arena.allocator(), try arena.allocator().dupe(u8, field), {});
        };
        const after_end_marker = runs.members.tally.end_offset != log.end_offset;
        return .{
            .field_count = fields.count(),
            .run_count = run_count,
            .archive_index = runs.members.archive_index + @intFromBool(after_end_marker),
            .cut_key = if (name.split(cut.name)) |parts| parts.key else null,
            .certain = cut.certain,
        };
    }

    fn isWhole(salvage: *const Salvage, row: *const Row, place: Place) bool {
        if (row.archive_index < salvage.archive_index) return true;
        if (salvage.cut_key) |key| if (std.mem.eql(u8, key, row.key.items)) return false;
        if (place == .inner or (place == .last and salvage.certain and salvage.cut_key != null)) return true;
        // A shard's only row has no other to be compared with.
        if (salvage.run_count == 1 and salvage.cut_key == null) return false;
        return row.fields.items.len == salvage.field_count;
    }
};
