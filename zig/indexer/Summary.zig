//! What the user should know about a shard's rows. It is stored at the end of the index, so a
//! later run can say it again without a scan.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const utix = @import("utix");
const Shape = @import("Shape.zig");
const damage = @import("damage.zig");
const Summary = @This();

// Each is still encoded.
/// Sentences about data that may be missing or misplaced.
warnings: []const u8 = "\x90",
/// Sentences about what was handled as it should be.
notices: []const u8 = "\x90",
/// Counts of members, by the reason for which they are in no row.
skipped: []const u8 = "\x80",

/// No writer pads its archive further than this; a download that stopped early may.
pub const zeros_bytes_max = 4 << 20;

pub const Findings = struct {
    tally: tar.Tally,
    row_count: u64,
    container: utix.Container = .tar,
    /// Unpacked.
    shard_bytes: u64,
    ending: damage.Ending,
    invalid_json: tar.Tally.Count,
    /// Rows of many members whose fields all have a dot, such as `utt.1.wav` to `utt.40.wav`.
    collapsed: tar.Tally.Count,
    /// Fields that a meta rule names and no row has.
    unmatched_fields: []const []const u8,

    pub fn lacksEndMarker(findings: *const Findings) bool {
        return findings.ending == .clean and findings.tally.end_offset == findings.shard_bytes;
    }
};

pub fn decode(bytes: []const u8) utix.msgpack.Error!Summary {
    var summary: Summary = .{};
    var decoder: utix.msgpack.Decoder = .{ .rest = bytes };
    for (0..try decoder.expect(.map)) |_| {
        const key = try decoder.expect(.text);
        const value = try decoder.whole();
        inline for (.{ "warnings", "notices", "skipped" }) |name| if (std.mem.eql(u8, key, name)) {
            var items: utix.msgpack.Decoder = .{ .rest = value };
            const is_map = comptime std.mem.eql(u8, name, "skipped");
            for (0..try items.expect(if (is_map) .map else .array)) |_| {
                _ = try items.expect(.text);
                if (is_map) _ = try items.expect(.uint);
            }
            @field(summary, name) = value;
        };
    }
    return summary;
}

/// Walks `warnings` or `notices`.
pub const Sentences = struct {
    decoder: utix.msgpack.Decoder,

    pub fn init(encoded: []const u8) Sentences {
        var decoder: utix.msgpack.Decoder = .{ .rest = encoded };
        _ = decoder.next() catch unreachable;
        return .{ .decoder = decoder };
    }

    pub fn next(sentences: *Sentences) ?[]const u8 {
        return sentences.decoder.expect(.text) catch null;
    }
};

/// The caller owns the result.
pub fn encode(gpa: Allocator, shape: *const Shape, findings: *const Findings) Allocator.Error![]u8 {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var notes: Notes = .{ .arena = arena.allocator() };
    try notes.describeEnding(findings);
    try notes.describeRows(findings);

    var bytes: std.ArrayList(u8) = .empty;
    const encoder: utix.msgpack.Encoder = .{ .gpa = arena.allocator(), .out = &bytes };
    try encoder.map(Shape.key_count + @as(usize, if (findings.container == .tar) 3 else 5));
    try shape.encode(encoder);
    if (findings.container != .tar) {
        for ([_][]const u8{ "container", @tagName(findings.container), "unpacked_bytes" }) |text| try encoder.text(text);
        try encoder.uint(findings.shard_bytes);
    }
    const lists = [_][]const []const u8{ notes.warnings.items, notes.notices.items };
    for ([_][]const u8{ "warnings", "notices" }, lists) |name, list| {
        try encoder.text(name);
        try encoder.array(list.len);
        for (list) |text| try encoder.text(text);
    }
    try encoder.text("skipped");
    var reason_count: usize = 0;
    for (findings.tally.skipped.values) |count| reason_count += @intFromBool(count.total > 0);
    try encoder.map(reason_count);
    for (std.enums.values(tar.Tally.Skip), findings.tally.skipped.values) |reason, count| {
        if (count.total == 0) continue;
        try encoder.text(@tagName(reason));
        try encoder.uint(count.total);
    }
    return gpa.dupe(u8, bytes.items);
}

const Notes = struct {
    arena: Allocator,
    warnings: std.ArrayList([]const u8) = .empty,
    notices: std.ArrayList([]const u8) = .empty,

    const Level = enum { warnings, notices };

    fn add(notes: *Notes, level: Level, comptime format: []const u8, args: anytype) Allocator.Error!void {
        const list = if (level == .warnings) &notes.warnings else &notes.notices;
        try list.append(notes.arena, try notes.arena.print(format, args));
    }

    fn addCount(notes: *Notes, level: Level, count: *const tar.Tally.Count, what: []const u8, remedy: []const u8) !void {
        if (count.total == 0) return;
        try notes.add(level, "{s}: {d}, such as '{f}'{s}", .{ what, count.total, tar.printable(count.example()), remedy });
    }

    fn describeEnding(notes: *Notes, findings: *const Findings) Allocator.Error!void {
        const tally = &findings.tally;
        switch (findings.ending) {
            .clean => if (findings.lacksEndMarker()) try notes.add(.warnings,
                \\there is no end marker at byte {d}, so the shard may have been cut between two members; compare it with its source
            , .{tally.end_offset}),
            .trailing => |offset| try notes.add(.warnings,
                \\the last {d} bytes, from byte {d}, follow the end marker and are not tar data; they were ignored
            , .{ findings.shard_bytes - offset, offset }),
            .damaged => |found| try notes.add(.warnings,
                \\salvaged: {f}; the {d} bytes from byte {d} on are lost
            , .{ found, findings.shard_bytes - found.member_offset, found.member_offset }),
        }
        try notes.addCount(.warnings, &tally.partial, "rows left out because members of theirs may be among the lost bytes", "");
        if (tally.zeros.bytes > zeros_bytes_max) try notes.add(.warnings,
            \\{d} bytes from byte {d} are all zero, as after an unfinished copy; compare the shard with its source
        , .{ tally.zeros.bytes, tally.zeros.offset });
        if (tally.joint_count > 0) try notes.add(.notices,
            \\the shard is {d} archives joined, and all are indexed; other tools stop at the first end marker
        , .{tally.joint_count + 1});
    }

    fn describeRows(notes: *Notes, findings: *const Findings) Allocator.Error!void {
        const tally = &findings.tally;
        try notes.addCount(.notices, &tally.merged, "rows merged from members that lie apart", "; --group adjacent gives WebDataset's rows");
        try notes.addCount(.warnings, &tally.repeated, "keys with a field that repeats", "; each run of their members is a row of its own");
        try notes.addCount(.warnings, &findings.collapsed, "rows of many members that may each be a sample", "; a key ends at " ++
            "the first dot of a name, unless you give --key-rule last-dot, or key_rule=\"last-dot\" in Python");
        try notes.addCount(.warnings, &findings.invalid_json, "members with invalid JSON", "; their metadata is null");
        var skipped_count: u64 = 0;
        for (std.enums.values(tar.Tally.Skip), &tally.skipped.values) |reason, *count| {
            skipped_count += count.total;
            const level: Level, const what, const remedy = switch (reason) {
                .symlink => .{ .warnings, "symbolic links skipped", "; tar --dereference stores their contents" },
                .sparse => .{ .warnings, "sparse members skipped", "; pack them without tar --sparse" },
                .broken_link => .{ .warnings, "hard links skipped, whose target is no earlier file", "; tar --hard-dereference stores their contents" },
                .special => .{ .warnings, "devices and other special members skipped", "" },
                .repeated_link => .{ .notices, "second copies of a name skipped", "" },
                .no_field => .{ .notices, "members skipped, whose names have no field", "; a sample's members are named KEY.FIELD" },
                .litter => .{ .notices, "macOS litter skipped", "" },
                .reserved => .{ .notices, "members skipped, whose names WebDataset reserves", "" },
            };
            try notes.addCount(if (findings.row_count == 0) .warnings else level, count, what, remedy);
        }
        if (findings.row_count == 0) return notes.add(.warnings, "the shard has no rows, because {s}", .{
            if (skipped_count + tally.partial.total > 0)
                "all its members were skipped"
            else if (tally.folder_count > 0) "it holds only folders" else "it has no members",
        });
        for (findings.unmatched_fields) |field| {
            try notes.add(.warnings, "no row has the field .{f} that a meta rule names, so its metadata is null", .{tar.printable(field)});
        }
    }
};
