//! What became of one shard.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Problem = @import("catalog").Problem;
const utix = @import("utix");
const Summary = @import("Summary.zig");
const Report = @This();

outcome: Outcome = .pending,
facts: utix.Manifest.Facts = .{ .bytes = 0, .row_count = 0, .digest = 0 },
/// Of the shard, not of its index.
bytes_read: u64 = 0,
backend: io.Loop.Backend = .auto,
/// For a failure, the encoded `Problem`. Otherwise the encoded `Summary`, if there is one.
text: []const u8 = "",

/// The values are those of `ultar_outcome` in ultar.h.
pub const Outcome = enum(u8) {
    pending = 0,
    indexed = 1,
    current = 2,
    unreadable = 3,
    damaged_shard = 4,
    unwritable = 5,
    missing_index = 6,
    stale_index = 7,
    damaged_index = 8,
    /// Its disk or server fails or refuses us, which says nothing about the shard.
    unavailable = 9,

    /// For a local file or folder that cannot be opened.
    pub fn ofUnopened(errno: io.Errno) Outcome {
        return if (io.Storage.concernsFile(errno)) .unreadable else .unavailable;
    }

    pub fn isSuccess(outcome: Outcome) bool {
        return outcome == .indexed or outcome == .current;
    }
};

/// `format` is the cause, "; " and the remedy.
pub fn fail(report: *Report, gpa: Allocator, outcome: Outcome, place: Problem.Place, comptime format: []const u8, args: anytype) void {
    report.clearText(gpa);
    report.outcome = outcome;
    report.facts.row_count = 0;
    report.text = Problem.encode(gpa, place, format, args) catch "";
}

/// Fails with the host's words if the operation was on a URL, and returns whether it was.
pub fn failAsRemote(report: *Report, gpa: Allocator, outcome: Outcome, storage: io.Storage, path: []const u8, errno: io.Errno) bool {
    const problem = storage.problem(path, errno) orelse return false;
    report.fail(gpa, if (outcome == .unwritable or io.Storage.concernsObject(errno)) outcome else .unavailable, .{ .path = path }, "{s}", .{problem});
    return true;
}

pub fn clearText(report: *Report, gpa: Allocator) void {
    gpa.free(report.text);
    report.text = "";
}

pub fn failure(report: *const Report) ?[]const u8 {
    if (report.outcome.isSuccess()) return null;
    return if (report.text.len > 0) Problem.decode(report.text).message else "out of memory";
}

pub fn summary(report: *const Report) Summary {
    return if (report.outcome.isSuccess()) Summary.decode(report.text) catch .{} else .{};
}

/// Writes the object that `--json` prints, without a line end.
pub fn writeJson(report: *const Report, gpa: Allocator, writer: *std.Io.Writer, path: []const u8, index_path: []const u8) !void {
    var bytes: std.ArrayList(u8) = .empty;
    defer bytes.deinit(gpa);
    const encoder: utix.msgpack.Encoder = .{ .gpa = gpa, .out = &bytes };
    const notes = report.summary();
    const status = if (report.outcome.isSuccess()) @tagName(report.outcome) else "failed";
    try encoder.map(11);
    for ([_][]const u8{ "path", path, "index", index_path, "status", status, "rows" }) |text| try encoder.text(text);
    try encoder.uint(report.facts.row_count);
    try encoder.text("bytes");
    try encoder.uint(report.facts.bytes);
    try encoder.text("bytes_read");
    try encoder.uint(report.bytes_read);
    try encoder.text("io");
    try encoder.text(@tagName(report.backend));
    inline for (.{ "warnings", "notices", "skipped" }) |name| {
        try encoder.text(name);
        try encoder.raw(@field(notes, name));
    }
    try encoder.text("error");
    if (report.failure()) |message| try encoder.text(message) else try encoder.raw(utix.msgpack.nil);

    var decoder: utix.msgpack.Decoder = .{ .rest = bytes.items };
    utix.json.fromMsgpack(writer, &decoder) catch |err| switch (err) {
        error.Damaged => unreachable,
        else => |other| return other,
    };
}
