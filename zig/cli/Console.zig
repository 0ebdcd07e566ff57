//! What `ultar-index` prints: reports, messages, and a progress bar on a terminal.

const std = @import("std");
const linux = std.os.linux;
const Failure = @import("catalog").Failure;
const indexer = @import("indexer");
const io = @import("io");
const tar = @import("tar");
const Console = @This();

gpa: std.mem.Allocator,
json: bool,
quiet: bool,
started_ns: u64,
line: std.Io.Writer.Allocating,
has_bar: bool,
bar_is_shown: bool = false,
bar_due: io.sync.Deadline = .now,
counts: struct { indexed: u64 = 0, current: u64 = 0, failed: u64 = 0, rows: u64 = 0 } = .{},
/// Set if standard output has failed for any reason but a reader that has gone away.
output_errno: io.Errno = .SUCCESS,
/// A folder's shards mostly share their notices, so only those of the first few are printed.
noticed_count: usize = 0,

pub const redraw_ms = 100;
const noticed_count_max = 5;
const stdout = 1;
const stderr = 2;

pub fn init(gpa: std.mem.Allocator, options: struct { json: bool, quiet: bool }) Console {
    return .{
        .gpa = gpa,
        .json = options.json,
        .quiet = options.quiet,
        .started_ns = io.sync.clockNs(),
        .line = .init(gpa),
        .has_bar = !options.quiet and terminalColumns() != null,
    };
}

pub fn deinit(console: *Console) void {
    console.clearBar();
    console.line.deinit();
}

pub fn report(console: *Console, shard: *const indexer.Shard) !void {
    const result = &shard.report;
    const counts = &console.counts;
    (if (result.outcome == .indexed) &counts.indexed else if (result.outcome == .current) &counts.current else &counts.failed).* += 1;
    counts.rows += result.facts.row_count;
    const writer = &console.line.writer;
    if (console.json) {
        try result.writeJson(console.gpa, writer, shard.path, shard.index_path);
        try console.endLine(stdout);
    }
    if (result.failure()) |message| return console.complain(message);
    const summary = result.summary();
    _ = try console.sentences("warning", shard, summary.warnings);
    if (console.quiet or console.json or console.noticed_count > noticed_count_max) return;
    if (try console.sentences("notice", shard, summary.notices)) console.noticed_count += 1;
    if (console.noticed_count <= noticed_count_max) return;
    try writer.writeAll("notice: further notices are left out; --json gives them all");
    try console.endLine(stderr);
}

pub fn warn(console: *Console, message: []const u8) !void {
    try console.line.writer.print("warning: {f}", .{tar.printable(message)});
    try console.endLine(stderr);
}

fn complain(console: *Console, message: []const u8) !void {
    try console.line.writer.print("error: {f}", .{tar.printable(message)});
    try console.endLine(stderr);
}

/// Returns whether all has gone well.
pub fn conclude(console: *Console, keys_failure: ?Failure) !bool {
    if (keys_failure) |failure| try console.complain(failure.message());
    try console.printTotals();
    return console.counts.failed == 0 and keys_failure == null and console.output_errno == .SUCCESS;
}

fn printTotals(console: *Console) !void {
    if (console.output_errno != .SUCCESS) {
        try console.line.writer.print("error: the reports cannot be written to standard output: {s}", .{io.describe(console.output_errno)});
        return console.endLine(stderr);
    }
    if (console.quiet or console.json) return;
    const counts = console.counts;
    try console.line.writer.print("{d} indexed, {d} current, {d} failed: {d} rows in {d:.2} s", .{
        counts.indexed, counts.current, counts.failed, counts.rows, console.elapsedSeconds(),
    });
    try console.endLine(stdout);
}

pub fn drawBar(console: *Console, run: *const indexer.Run) !void {
    if (!console.has_bar or !console.bar_due.hasPassed()) return;
    console.bar_due = .after(redraw_ms);
    const writer = &console.line.writer;
    if (run.keying) |*keying| {
        const step_count_max = keying.progress.step_count_max.load(.monotonic);
        try drawCells(writer, @as(f64, @floatFromInt(keying.progress.step_count.load(.monotonic))) / @as(f64, @floatFromInt(@max(step_count_max, 1))));
        try writer.print("key index of {d} rows", .{step_count_max / 2});
    } else try console.describeScans(run);
    // A line that wraps cannot be drawn over.
    console.line.shrinkRetainingCapacity(@min(writer.end, terminalColumns() orelse 0));
    try writer.writeAll("\x1b[K");
    console.send(stderr);
    console.bar_is_shown = true;
}

fn drawCells(writer: *std.Io.Writer, share: f64) !void {
    const cell_count = 20;
    const filled_count: usize = @intFromFloat(@min(share, 1) * cell_count);
    try writer.writeAll("\r[");
    try writer.splatByteAll('#', filled_count);
    try writer.splatByteAll('-', cell_count - filled_count);
    try writer.writeAll("] ");
}

fn describeScans(console: *Console, run: *const indexer.Run) !void {
    const progress = &run.board.progress;
    const shard_count = run.board.shards.len;
    const finished_count = progress.finished_count.load(.monotonic);
    const partial: f64 = @floatFromInt(progress.partial_millionths.load(.monotonic));
    const share = @min(1, (@as(f64, @floatFromInt(finished_count)) + partial / 1e6) / @as(f64, @floatFromInt(@max(shard_count, 1))));
    const seconds = console.elapsedSeconds();

    const writer = &console.line.writer;
    try drawCells(writer, share);
    try writer.print("{d}/{d} shards, {d} rows, {d:.0} MB/s, ", .{
        finished_count,
        shard_count,
        progress.row_count.load(.monotonic),
        @as(f64, @floatFromInt(progress.covered_bytes.load(.monotonic))) / 1e6 / seconds,
    });
    if (share > 0) {
        const left: u64 = @intFromFloat(@min(seconds * (1 - share) / share, 1e9));
        try writer.print("{d}:{d:0>2} left", .{ left / 60, left % 60 });
    } else try writer.writeAll("-:-- left");
}

/// Returns whether there were any.
fn sentences(console: *Console, label: []const u8, shard: *const indexer.Shard, encoded: []const u8) !bool {
    var each: indexer.Summary.Sentences = .init(encoded);
    var any = false;
    while (each.next()) |sentence| : (any = true) {
        try console.line.writer.print("{s}: {f}: {f}", .{ label, tar.printable(shard.path), tar.printable(sentence) });
        try console.endLine(stderr);
    }
    return any;
}

fn endLine(console: *Console, handle: i32) !void {
    console.clearBar();
    try console.line.writer.writeByte('\n');
    console.send(handle);
}

/// Output that fails is no reason to leave shards unindexed.
fn send(console: *Console, handle: i32) void {
    const errno = io.blocking.writeAll(handle, console.line.written());
    if (handle == stdout and errno != .SUCCESS and errno != .PIPE) console.output_errno = errno;
    console.line.clearRetainingCapacity();
}

fn clearBar(console: *Console) void {
    if (console.bar_is_shown) _ = io.blocking.writeAll(stderr, "\r\x1b[K");
    console.bar_is_shown = false;
}

fn elapsedSeconds(console: *const Console) f64 {
    return @as(f64, @floatFromInt(io.sync.clockNs() - console.started_ns + 1)) / std.time.ns_per_s;
}

fn terminalColumns() ?usize {
    var size: std.posix.winsize = undefined;
    if (linux.errno(linux.ioctl(stderr, linux.T.IOCGWINSZ, @intFromPtr(&size))) != .SUCCESS) return null;
    return if (size.col == 0) 80 else size.col;
}
