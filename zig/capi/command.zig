//! `ultar_command_*`: the flags and the output of `ultar-index`, for a host that serves URLs.

const std = @import("std");
const cli = @import("cli");
const types = @import("types.zig");
const Indexer = @import("indexing.zig").Indexer;

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

export fn ultar_command_parse(words: Text, settings: *Text) Status {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var problem: []const u8 = "";
    settings.* = settingsOf(arena.allocator(), words.slice(), &problem) catch |err| {
        settings.* = .of(gpa.dupe(u8, problem) catch return .out_of_memory);
        return .of(err);
    };
    return .ok;
}

export fn ultar_command_report(handle: *Indexer, json: bool, quiet: bool, milliseconds: u64) bool {
    var console: cli.Console = .init(gpa, .{ .json = json, .quiet = quiet });
    defer console.deinit();
    console.started_ns -|= milliseconds * std.time.ns_per_ms;
    for (handle.run.found.warnings.items) |message| console.warn(message) catch return false;
    for (handle.reported.items) |shard| console.report(shard) catch return false;
    return console.conclude(if (handle.run.keying) |*keying| keying.failure else null) catch false;
}

fn settingsOf(arena: std.mem.Allocator, list: []const u8, problem: *[]const u8) cli.arguments.Error!Text {
    var words: std.ArrayList([:0]const u8) = .empty;
    for (try types.items(arena, list)) |word| try words.append(arena, word.ptr[0..word.len :0]);
    const command = try cli.arguments.parse(arena, words.items, problem);
    if (command != .index) return types.listOf(gpa, &.{});

    const options = command.index.options;
    var settings: std.ArrayList([]const u8) = .empty;
    try settings.append(arena, try arena.print("{f}", .{std.json.fmt(.{
        .input_count = options.inputs.len,
        .has_meta_rules = options.meta_rules != null,
        .mode = options.mode,
        .fmt = options.format,
        .key_rule = options.key_rule,
        .group = options.grouping,
        .salvage = options.salvage,
        .checksums = options.checksums,
        .keys = options.keys,
        .part = if (options.part) |part| [_]u32{ part.index, part.count } else null,
        .io = options.backend,
        .queue_depth = options.queue_depth,
        .json = command.index.json,
        .quiet = command.index.quiet,
    }, .{})}));
    try settings.append(arena, options.out_dir orelse "");
    try settings.appendSlice(arena, options.inputs);
    try settings.appendSlice(arena, options.meta_rules orelse &.{});
    return types.listOf(gpa, settings.items);
}
