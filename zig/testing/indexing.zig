//! Drives the real indexer over a case's storage.

const indexer = @import("indexer");
const io = @import("io");
const utix = @import("utix");
const Case = @import("Case.zig");
const Shard = @import("Shard.zig");

const Cancellation = struct {
    board: *indexer.Worker.Board,
    event: io.Simulator.Event,

    fn onEvent(event: *io.Simulator.Event) void {
        const cancellation: *Cancellation = @fieldParentPtr("event", event);
        cancellation.board.progress.cancelled.store(true, .monotonic);
    }
};

pub const Setup = struct { options: indexer.Options, cancels: bool = false };

/// Runs one worker, whose tuning the seed chooses. The reports live in the case's arena.
pub fn run(case: *Case, shards: []const Shard, setup: Setup) ![]indexer.Report {
    const listed = try case.arena.alloc(*indexer.Shard, shards.len);
    for (listed, shards) |*each, shard| {
        each.* = try case.arena.create(indexer.Shard);
        each.*.* = .{ .path = shard.path, .index_path = shard.index_path };
    }
    var board: indexer.Worker.Board = .{ .shards = listed, .worker_count = 1 };
    var cancellation: Cancellation = .{ .board = &board, .event = .{ .step_count = case.below(10 * shards.len), .callback = Cancellation.onEvent } };
    if (setup.cancels) case.storage.event = &cancellation.event;
    defer case.storage.event = null;
    work(case, &board, &setup.options) catch |err| if (err != error.OutOfMemory) return err;

    const reports = try case.arena.alloc(indexer.Report, shards.len);
    for (reports, listed) |*report, shard| {
        report.* = shard.report;
        report.text = try case.arena.dupe(u8, shard.report.text);
        shard.report.clearText(case.heap.allocator());
    }
    return reports;
}

fn work(case: *Case, board: *indexer.Worker.Board, options: *const indexer.Options) !void {
    const gpa = case.heap.allocator();
    var problem: []const u8 = "";
    const rules: utix.Rules = try .parse(case.arena, options.meta_rules orelse &.{}, &problem);
    var worker: indexer.Worker = worker: {
        var loop: io.Loop = try .init(gpa, case.loopOptions(), &problem);
        errdefer loop.deinit();
        break :worker .{ .board = board, .job_count_max = 1 + case.below(4), .context = .{
            .gpa = gpa,
            .options = options,
            .rules = rules,
            .tuning = .{ .slab_bytes = case.pick(u64, &.{ 4096, 8192, 20480, 131072 }), .stretch_strides_min = case.below(4), .splits_dense = case.oneIn(2) },
            .progress = &board.progress,
            .loop = loop,
            .pages = try .init(2 << 20),
        } };
    };
    defer worker.deinit();
    worker.run();
}

/// The index of a sound shard.
pub fn indexOf(case: *Case, shard: Shard, format: utix.Format) ![]u8 {
    const report = (try run(case, &.{shard}, .{ .options = .{ .mode = .force, .format = format, .meta_rules = Shard.meta_rules, .checksums = format == .msgpack and case.oneIn(2) } }))[0];
    Case.expect(report.outcome == .indexed, "a sound shard is refused: {s}", .{report.text});
    return case.storage.get(shard.index_path).?;
}
