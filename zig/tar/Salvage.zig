//! Decides which rows before the damage in a shard are whole. In doubt, a row is left out.

const std = @import("std");
const Log = @import("Log.zig");
const Row = @import("Row.zig");
const Runs = @import("Runs.zig");
const name = @import("name.zig");
const Salvage = @This();

/// How many different fields the shard has shown.
field_count: usize = 0,
run_count: u64 = 0,
/// The archive that the cut is in; those before it are complete.
archive_index: u64 = 0,
cut_key: ?[]const u8,
certain: bool,
/// Where members lie apart, any row may have some beyond the cut; otherwise only the last.
is_scattered: bool,

/// What is known of the member at which a damaged shard's log ends.
pub const Cut = struct {
    name: []const u8,
    /// False if the name comes from a header that is itself damaged, or is missing.
    certain: bool,
};

pub fn init(gpa: std.mem.Allocator, log: *const Log, cut: Cut, is_scattered: bool) Row.Error!Salvage {
    const parts = name.split(cut.name, log.key_rule);
    var salvage: Salvage = .{ .cut_key = if (parts) |known| known.key else null, .certain = cut.certain, .is_scattered = is_scattered };
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var fields: Row.FieldSet = .empty;
    var runs: Runs = try .init(gpa, log);
    defer runs.deinit();
    while (try runs.next()) |run| : (salvage.run_count += 1) {
        if (runs.ahead != null and salvage.isCut(run)) salvage.is_scattered = true;
        for (run.fields.items) |field| {
            if (!fields.contains(field)) try fields.put(arena.allocator(), try arena.allocator().dupe(u8, field), {});
        }
    }
    salvage.field_count = fields.count() + @intFromBool(cut.certain and parts != null and !fields.contains(parts.?.field));
    salvage.archive_index = runs.members.archive_index + @intFromBool(log.endsInMarker());
    return salvage;
}

pub fn isWhole(salvage: *const Salvage, row: *const Row, is_last: bool) bool {
    if (row.archive_index < salvage.archive_index) return true;
    if (salvage.isCut(row)) return false;
    if (!salvage.is_scattered and (!is_last or (salvage.certain and salvage.cut_key != null))) return true;
    // A shard's only row has no other to be compared with.
    if (salvage.run_count == 1 and salvage.cut_key == null) return false;
    return row.fields.items.len == salvage.field_count;
}

fn isCut(salvage: *const Salvage, row: *const Row) bool {
    return std.mem.eql(u8, salvage.cut_key orelse return false, row.key.items);
}
