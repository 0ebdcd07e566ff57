//! Keeps the manifests of folders true to their indexes, and answers from them.
//!
//! A manifest is a cache. One that is missing, damaged or unwritable costs time and nothing else.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const utix = @import("utix");
const Options = @import("Options.zig");
const Walk = @import("Walk.zig");
const discovery = @import("discovery.zig");

pub fn pathOf(arena: Allocator, index_folder: []const u8) Allocator.Error![:0]const u8 {
    return std.mem.concatWithSentinel(arena, u8, &.{ index_folder, utix.Manifest.file_name }, 0);
}

/// With fewer, opening each index is as quick as a manifest and a listing.
const named_count_min = 16;

/// A folder is not listed for the sake of a smaller share of its shards.
const named_share_min = 64;

/// Reports each shard that its folder's manifest lists, and whose index exists, as current.
/// Warnings live in `run_arena`.
pub fn apply(gpa: Allocator, run_arena: Allocator, options: *const Options, found: *discovery.Found) Allocator.Error!void {
    for (found.folders) |folder| {
        var arena: std.heap.ArenaAllocator = .init(gpa);
        defer arena.deinit();
        if (folder.start == folder.end) continue;
        const path = try pathOf(arena.allocator(), folder.index_path);
        const manifest = utix.Manifest.decode(try options.storage.readFile(arena.allocator(), path) orelse continue) catch |err| {
            if (err == error.Newer) try found.warnings.append(run_arena, try Walk.describeNewer(run_arena, path));
            continue;
        };
        const indexed = if (options.out_dir == null) folder.indexed else (try Walk.run(gpa, arena.allocator(), options.storage, folder.index_path, null)).indexed;
        for (found.shards[folder.start..folder.end]) |*shard| answer(shard, shard.path[folder.path.len..], &manifest, indexed);
    }
    if (!options.is_literal) try applyToNamed(gpa, options, found);
}

/// The same for the shards of patterns and lists, from the manifests above them, the nearest first.
fn applyToNamed(gpa: Allocator, options: *const Options, found: *const discovery.Found) Allocator.Error!void {
    var arena_state: std.heap.ArenaAllocator = .init(gpa);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    const is_named = try arena.alloc(bool, found.shards.len);
    @memset(is_named, true);
    for (found.folders) |folder| @memset(is_named[folder.start..folder.end], false);
    // A folder's path is the start of its shards', so it may be empty.
    var folders: std.array_hash_map.String(std.ArrayList(*discovery.Shard)) = .empty;
    for (found.shards, is_named) |*shard, named| if (named) for (0..shard.path.len) |end| {
        const is_folder = if (end == 0) shard.path[0] != '/' and !io.paths.isUrl(shard.path) else shard.path[end - 1] == '/' and end >= io.paths.topBytes(shard.path);
        if (is_folder) try (try folders.getOrPutValue(arena, shard.path[0..end], .empty)).value_ptr.append(arena, shard);
    };
    // Each came after those above it.
    while (folders.pop()) |folder| {
        var pending: std.ArrayList(*discovery.Shard) = .initBuffer(folder.value.items);
        for (folder.value.items) |shard| if (shard.report.outcome == .pending) pending.appendAssumeCapacity(shard);
        if (pending.items.len >= named_count_min) try applyUnder(gpa, options, folder.key, pending.items);
    }
}

fn applyUnder(gpa: Allocator, options: *const Options, folder: []const u8, shards: []const *discovery.Shard) Allocator.Error!void {
    var arena_state: std.heap.ArenaAllocator = .init(gpa);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    const index_folder = indexFolderOf(shards[0], folder) orelse return;
    const manifest = try load(arena, options.storage, try pathOf(arena, index_folder)) orelse return;
    var listed_count: usize = 0;
    for (shards) |shard| listed_count += @intFromBool(manifest.find(shard.path[folder.len..]) != null);
    if (listed_count < @max(named_count_min, manifest.shards.name.ends.count / named_share_min)) return;

    const root = if (folder.len == 0) "./" else folder;
    const walk = try Walk.run(gpa, arena, options.storage, root, if (options.out_dir == null) null else index_folder);
    const indexed = if (options.out_dir == null) walk.indexed else (try Walk.run(gpa, arena, options.storage, index_folder, null)).indexed;
    var present: Walk.Names = .empty;
    for (walk.shards.items) |path| try present.put(arena, path[root.len..], {});
    for (shards) |shard| {
        const name = shard.path[folder.len..];
        if (present.contains(name) and std.mem.eql(u8, indexFolderOf(shard, folder) orelse continue, index_folder)) answer(shard, name, &manifest, indexed);
    }
}

/// The folder that is to the shard's index what `folder` is to the shard.
fn indexFolderOf(shard: *const discovery.Shard, folder: []const u8) ?[]const u8 {
    const start = std.mem.cutSuffix(u8, shard.index_path[0 .. shard.index_path.len - utix.suffix.len], shard.path[folder.len..]) orelse return null;
    return if (start.len == folder.len or std.mem.endsWith(u8, start, "/")) start else null;
}

fn answer(shard: *discovery.Shard, name: []const u8, manifest: *const utix.Manifest, indexed: Walk.Names) void {
    const facts = manifest.find(name) orelse return;
    // Readers check a shard at its first use, which never comes for one without rows.
    if (facts.row_count > 0 and indexed.contains(name)) shard.report = .{ .outcome = .current, .facts = facts };
}

/// Writes the manifest of each folder input, unless it says the same already. Opening a dataset
/// leaves a newer release's manifest to that release's readers.
pub fn write(gpa: Allocator, options: *const Options, found: discovery.Found) Allocator.Error!void {
    const storage = options.storage;
    for (found.folders) |folder| {
        // Opening a dataset writes nothing to a store.
        if (options.mode == .inspect and storage.remoteFor(folder.index_path) != null) continue;
        var arena: std.heap.ArenaAllocator = .init(gpa);
        defer arena.deinit();
        var builder: utix.Manifest.Builder = .{};
        defer builder.deinit(gpa);
        for (found.shards[folder.start..folder.end]) |shard| {
            if (shard.report.outcome.isSuccess()) try builder.add(gpa, shard.path[folder.path.len..], shard.report.facts);
        }
        if (folder.start == folder.end) continue;
        const path = try pathOf(arena.allocator(), folder.index_path);
        if (builder.columns.digest.items.len == 0) {
            storage.remove(path);
            continue;
        }
        const bytes = try builder.encode(gpa);
        defer gpa.free(bytes);
        if (utix.Manifest.decode(try storage.readFile(arena.allocator(), path) orelse "")) |present| {
            if (present.saysTheSameAs(&(utix.Manifest.decode(bytes) catch unreachable))) continue;
        } else |err| if (err == error.Newer and options.mode == .inspect) continue;
        storage.sweep(folder.index_path);
        _ = storage.publish(path, bytes);
    }
}

/// Removes each manifest above an index that contradicts what the run has found, as after
/// indexing one shard of a folder again. Removing, unlike mending, is safe beside other runs.
pub fn removeOutdated(gpa: Allocator, storage: io.Storage, found: discovery.Found) Allocator.Error!void {
    var arena_state: std.heap.ArenaAllocator = .init(gpa);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    var manifests: std.StringHashMapUnmanaged(?utix.Manifest) = .empty;
    for (found.shards) |shard| {
        if (shard.report.outcome == .pending or shard.report.outcome == .unavailable) continue;
        const stem = shard.index_path[0 .. shard.index_path.len - utix.suffix.len];
        const normal = try io.paths.normal(gpa, found.working_folder, stem);
        defer gpa.free(normal);
        const top_bytes = io.paths.topBytes(normal);
        for (normal, 1..) |byte, end| {
            if (byte != '/' or end < top_bytes) continue;
            const entry = try manifests.getOrPut(arena, normal[0..end]);
            if (!entry.found_existing) {
                entry.key_ptr.* = try arena.dupe(u8, normal[0..end]);
                entry.value_ptr.* = try load(arena, storage, try pathOf(arena, normal[0..end]));
            }
            const facts = (entry.value_ptr.* orelse continue).find(normal[end..]) orelse continue;
            if (shard.report.outcome.isSuccess() and std.meta.eql(facts, shard.report.facts)) continue;
            storage.remove(try pathOf(arena, normal[0..end]));
            entry.value_ptr.* = null;
        }
    }
}

fn load(arena: Allocator, storage: io.Storage, path: [:0]const u8) Allocator.Error!?utix.Manifest {
    return utix.Manifest.decode(try storage.readFile(arena, path) orelse return null) catch null;
}
