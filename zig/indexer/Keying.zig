//! The last phase of a run with `keys`: it updates the key indexes, on a thread of its own.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const keys = @import("keys");
const utix = @import("utix");
const Failure = @import("catalog").Failure;
const Reader = @import("catalog").Reader;
const Options = @import("Options.zig");
const discovery = @import("discovery.zig");
const Keying = @This();

progress: keys.Progress = .{},
thread: ?std.Thread = null,
mutex: io.sync.Mutex = .{},
ended: io.sync.Condition = .{},
has_ended: bool = false,
/// Valid once it has ended.
failure: ?Failure = null,

/// Shards that share a key index.
const Group = struct { shards: std.ArrayList(keys.List.Shard) = .empty, is_whole: bool = false };
const Groups = std.array_hash_map.String(Group);

/// All shards must have their reports. It must not move afterwards.
pub fn start(keying: *Keying, gpa: Allocator, options: *const Options, found: discovery.Found) void {
    keying.thread = io.sync.spawn(run, .{ keying, gpa, options, found }) catch return keying.run(gpa, options, found);
}

pub fn wait(keying: *Keying, deadline: io.sync.Deadline) error{Timeout}!void {
    keying.mutex.lock();
    defer keying.mutex.unlock();
    while (!keying.has_ended) {
        if (deadline.hasPassed()) return error.Timeout;
        keying.ended.wait(&keying.mutex, deadline);
    }
}

/// Cancels what is unfinished. No partial file remains.
pub fn deinit(keying: *Keying, gpa: Allocator) void {
    keying.progress.cancelled.store(true, .monotonic);
    if (keying.thread) |thread| thread.join();
    if (keying.failure) |failure| failure.deinit(gpa);
}

fn run(keying: *Keying, gpa: Allocator, options: *const Options, found: discovery.Found) void {
    keying.failure = keying.updateAll(gpa, options, found) catch .out_of_memory;
    keying.mutex.lock();
    defer keying.mutex.unlock();
    keying.has_ended = true;
    keying.ended.broadcast();
}

fn updateAll(keying: *Keying, gpa: Allocator, options: *const Options, found: discovery.Found) Allocator.Error!?Failure {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    const groups = try group(arena.allocator(), found);
    var reason: []const u8 = "";
    var reader: Reader = undefined;
    reader.init(io.Loop.init(gpa, .{ .backend = options.backend }, &reason) catch |err| {
        return if (err == error.OutOfMemory) error.OutOfMemory else Failure.clone(.{ .kind = .unavailable, .text = reason }, gpa);
    }, Reader.cache_bytes_walking);
    defer reader.deinit();

    var failure: ?Failure = null;
    for (groups.keys(), groups.values()) |folder, each| {
        const update: keys.Update = .{
            .reader = &reader,
            .arena = arena.allocator(),
            .storage = options.storage,
            .folder = folder,
            .shards = each.shards.items,
            .is_whole = each.is_whole,
            .force = options.mode == .force,
            .thread_count = io.sync.cpuCount(),
            .progress = &keying.progress,
        };
        update.run() catch |err| switch (err) {
            error.Stopped => break,
            error.OutOfMemory => failure = failure orelse .out_of_memory,
            error.Failed => failure = failure orelse reader.failure.clone(gpa),
        };
    }
    return failure;
}

/// A folder input has a key index of its own. Other shards share one in the deepest folder that
/// holds all their indexes, or, where that is no place for one, have one in each of their folders.
fn group(arena: Allocator, found: discovery.Found) Allocator.Error!Groups {
    var groups: Groups = .empty;
    const folders = try arena.alloc(?[]const u8, found.shards.len);
    @memset(folders, null);
    for (found.folders) |folder| @memset(folders[folder.start..folder.end], folder.index_path);

    var shared: ?[]const u8 = null;
    const paths = try arena.alloc([]const u8, found.shards.len);
    for (found.shards, folders, paths) |shard, folder, *path| {
        if (!shard.report.outcome.isSuccess()) continue;
        path.* = if (folder == null) try io.paths.normal(arena, found.working_folder, shard.index_path) else shard.index_path;
        if (folder == null) shared = io.paths.commonFolder(shared orelse path.*, path.*);
    }
    if (shared != null and !io.paths.isFitForFiles(try arena.dupeSentinel(u8, shared.?, 0))) shared = null;

    for (found.shards, folders, 0..) |shard, own, i| {
        if (!shard.report.outcome.isSuccess()) continue;
        const folder = own orelse shared orelse io.paths.folderOf(paths[i]);
        const entry = (try groups.getOrPutValue(arena, folder, .{})).value_ptr;
        entry.is_whole = entry.is_whole or own != null;
        try entry.shards.append(arena, .{
            .name = paths[i][folder.len .. paths[i].len - utix.suffix.len],
            .content = .{ .row_count = shard.report.facts.row_count, .digest = shard.report.facts.digest },
        });
    }
    return groups;
}
