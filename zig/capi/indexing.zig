//! `ultar_indexer_*`.

const std = @import("std");
const indexer = @import("indexer");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

const Options = extern struct {
    inputs: Text,
    meta_rules: Text,
    out_dir: Text,
    base: Text,
    mode: Text,
    fmt: Text,
    group: Text,
    key_rule: Text,
    io: Text,
    remote: ?*io.Remote,
    queue_depth: u32,
    part_number: u32,
    part_count: u32,
    has_part: bool,
    has_meta_rules: bool,
    salvage: i8,
    checksums: i8,
    ignores_manifest: bool,
    keys: bool,
    is_literal: bool,
    keeps_manifests: bool,
};

pub const Indexer = struct {
    run: indexer.Run,
    reported: std.ArrayList(*const indexer.Shard) = .empty,
    json: std.Io.Writer.Allocating,
};

export fn ultar_indexer_new() ?*Indexer {
    const handle = gpa.create(Indexer) catch return null;
    handle.* = .{ .run = .init(gpa, .{}), .json = .init(gpa) };
    return handle;
}

export fn ultar_indexer_start(handle: *Indexer, options: *const Options, problem: *Text) Status {
    const run = &handle.run;
    run.options = convert(run.arena.allocator(), options, problem) catch |err| return .of(err);
    defer problem.* = .of(run.problem);
    run.start() catch |err| return .of(err);
    handle.reported.ensureTotalCapacityPrecise(run.arena.allocator(), run.found.shards.len) catch |err| return .of(err);
    return .ok;
}

export fn ultar_indexer_pending(handle: *Indexer, shards: *types.Shards) Status {
    if (handle.run.options.mode != .delegate) return .invalid;
    shards.* = tabulate(handle.run.arena.allocator(), handle.run.board.shards, handle.run.found.base) catch |err| return .of(err);
    return .ok;
}

export fn ultar_indexer_post(handle: *Indexer, pending_index: usize, outcome: u8, facts: *const utix.Manifest.Facts) Status {
    const board = &handle.run.board;
    if (handle.run.options.mode != .delegate or pending_index >= board.shards.len) return .invalid;
    board.post(board.shards[pending_index], .{ .outcome = std.enums.fromInt(indexer.Report.Outcome, outcome) orelse return .invalid, .facts = facts.* });
    return .ok;
}

export fn ultar_indexer_progress(handle: *const Indexer, shard_count: *usize) usize {
    shard_count.* = handle.run.board.shards.len;
    return handle.run.board.progress.finished_count.load(.monotonic);
}

export fn ultar_indexer_wait(handle: *Indexer, milliseconds: u32, shards: *types.Shards) Status {
    const deadline: io.sync.Deadline = .after(milliseconds);
    while (handle.run.next(deadline) catch return .timeout) |shard| handle.reported.appendAssumeCapacity(shard);
    _ = handle.run.finish(deadline) catch return .timeout;
    shards.* = tabulate(handle.run.arena.allocator(), handle.reported.items, handle.run.found.base) catch |err| return .of(err);
    return .ok;
}

export fn ultar_indexer_warnings(handle: *Indexer, warnings: *Text) Status {
    warnings.* = types.listOf(handle.run.arena.allocator(), handle.run.found.warnings.items) catch |err| return .of(err);
    return .ok;
}

export fn ultar_indexer_keys_failure(handle: *const Indexer, problem: *Text) Status {
    const failure = (if (handle.run.keying) |*keying| keying.failure else null) orelse return .ok;
    problem.* = .of(failure.text);
    return .ofFailure(failure);
}

export fn ultar_indexer_report(handle: *Indexer, shard_index: usize, json: *Text) Status {
    if (shard_index >= handle.reported.items.len) return .invalid;
    const shard = handle.reported.items[shard_index];
    handle.json.clearRetainingCapacity();
    shard.report.writeJson(gpa, &handle.json.writer, shard.path, shard.index_path) catch return .out_of_memory;
    json.* = .of(handle.json.written());
    return .ok;
}

export fn ultar_indexer_problem(handle: *const Indexer, shard_index: usize) Text {
    if (shard_index >= handle.reported.items.len) return .of("");
    const report = &handle.reported.items[shard_index].report;
    return .of(if (report.outcome.isSuccess()) "" else report.text);
}

export fn ultar_indexer_free(handle: *Indexer) void {
    handle.run.deinit();
    handle.json.deinit();
    gpa.destroy(handle);
}

fn convert(arena: std.mem.Allocator, given: *const Options, problem: *Text) error{ OutOfMemory, Invalid }!indexer.Options {
    var options: indexer.Options = .{
        .inputs = try split(arena, given.inputs),
        .meta_rules = if (given.has_meta_rules) try split(arena, given.meta_rules) else null,
        .out_dir = if (given.out_dir.size == 0) null else try arena.dupe(u8, given.out_dir.slice()),
        .base = if (given.base.size == 0) null else try arena.dupe(u8, given.base.slice()),
        .mode = try types.choose(indexer.Options.Mode, "mode", given.mode, problem),
        .format = try types.choose(utix.Format, "fmt", given.fmt, problem),
        .key_rule = if (given.key_rule.size == 0) null else try types.choose(tar.name.Rule, "key_rule", given.key_rule, problem),
        .grouping = if (given.group.size == 0) null else try types.choose(tar.rows.Grouping, "group", given.group, problem),
        .backend = try types.choose(io.Loop.Backend, "io", given.io, problem),
        .queue_depth = given.queue_depth,
        .salvage = if (given.salvage < 0) null else given.salvage > 0,
        .checksums = if (given.checksums < 0) null else given.checksums > 0,
        .ignores_manifest = given.ignores_manifest,
        .keys = given.keys,
        .is_literal = given.is_literal,
        .keeps_manifests = given.keeps_manifests,
        .storage = .{ .remote = given.remote },
    };
    problem.* = .of(std.fmt.comptimePrint("queue_depth must be from 1 to {d}", .{io.Loop.depth_max}));
    if (given.queue_depth < 1 or given.queue_depth > io.Loop.depth_max) return error.Invalid;
    problem.* = .of("part must be (i, n), where i is at most n");
    if (given.has_part) options.part = indexer.Options.Part.init(given.part_number, given.part_count) orelse return error.Invalid;
    return options;
}

fn split(arena: std.mem.Allocator, list: Text) error{OutOfMemory}![]const []const u8 {
    return types.items(arena, try arena.dupe(u8, list.slice()));
}

fn tabulate(arena: std.mem.Allocator, shards: []const *const indexer.Shard, base: []const u8) error{OutOfMemory}!types.Shards {
    const facts = try arena.alloc(utix.Manifest.Facts, shards.len);
    const outcomes = try arena.alloc(u8, shards.len);
    for (shards, facts, outcomes) |shard, *fact, *outcome| {
        fact.* = shard.report.facts;
        outcome.* = @backingInt(shard.report.outcome);
    }
    return .{
        .count = shards.len,
        .paths = try join(arena, shards, "path"),
        .index_paths = try join(arena, shards, "index_path"),
        .facts = facts.ptr,
        .outcomes = outcomes.ptr,
        .base = .of(base),
    };
}

fn join(arena: std.mem.Allocator, shards: []const *const indexer.Shard, comptime name: []const u8) error{OutOfMemory}!Text {
    var bytes: usize = 0;
    for (shards) |shard| bytes += @field(shard, name).len + 1;
    var list: std.ArrayList(u8) = try .initCapacity(arena, bytes);
    for (shards) |shard| list.appendSliceAssumeCapacity(std.mem.absorbSentinel(@field(shard, name)));
    return .of(list.items);
}
