//! The native half of a Lua script: it builds rows from the script's calls and feeds a loader.
//!
//! All calls come from the script's thread, except `abandon`. Their arguments are input.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const utix = @import("utix");
const Batch = @import("Batch.zig");
const Failure = @import("catalog").Failure;
const Loader = @import("Loader.zig");
const Pipeline = @import("Pipeline.zig");
const ScriptIndexes = @import("ScriptIndexes.zig");
const Source = @import("catalog").Source;
const Unpacking = @import("Unpacking.zig");

const Script = @This();

gpa: Allocator,
pipeline: *Pipeline,
selection: Selection,
storage: io.Storage,
/// Held during each call, so that `abandon` can free the indexes between two.
mutex: io.sync.Mutex = .{},
/// Null once the script has been abandoned.
indexes: ?ScriptIndexes = null,
/// Files stay known after they are closed: batches point to them.
arena: std.heap.ArenaAllocator,
files: std.ArrayList(*File) = .empty,
files_by_path: std.StringHashMapUnmanaged(*File) = .empty,
/// The row being built.
draft: Batch = .{},
/// Files that have been closed since the last row was delivered.
closed: std.ArrayList(*const Source) = .empty,
/// How many rows the script has finished, selected or not.
row_count: u64 = 0,
/// Set with `error.Failed`.
failure: ?Failure = null,

/// The rows to deliver: `first`, and every `step`th after it. The others are never read.
pub const Selection = struct { first: u64 = 0, step: u64 = 1 };

pub const Error = error{
    OutOfMemory,
    Failed,
    /// The consumer has gone.
    Stopped,
};

const File = struct {
    id: usize,
    source: Source,
    stat: io.Stat,
    index: ?*ScriptIndexes.Index = null,
    index_path: [:0]const u8 = "",
    /// How many indexes were open when `index` was chosen.
    paired_at: usize = 0,
    /// The index against which the shard as a whole has been checked.
    guarded_by: ?*ScriptIndexes.Index = null,
};

/// The script must not move afterwards, and the loader must outlive it.
pub fn init(script: *Script, loader: *Loader, storage: io.Storage, selection: Selection, reason: *[]const u8) io.Loop.InitError!void {
    const gpa = loader.pipeline.gpa;
    const loop: io.Loop = try .init(gpa, loader.options.loop, reason);
    script.* = .{ .gpa = gpa, .pipeline = &loader.pipeline, .selection = selection, .storage = storage, .arena = .init(gpa) };
    script.indexes = @as(ScriptIndexes, undefined);
    script.indexes.?.init(gpa, loop, storage, loader.options.indexBytes());
}

/// The loader must have been stopped.
pub fn deinit(script: *Script) void {
    script.abandon();
    script.setFailure(null);
    script.draft.deinit(script.gpa);
    script.closed.deinit(script.gpa);
    script.arena.deinit();
}

/// Closes the script's files even if it never calls again. The loader must have been stopped.
pub fn abandon(script: *Script) void {
    script.mutex.lock();
    defer script.mutex.unlock();
    if (script.indexes) |*indexes| indexes.deinit();
    script.indexes = null;
}

/// Every call below is made between these two, and so is any use of what it returns.
pub fn enter(script: *Script) error{Stopped}!void {
    script.mutex.lock();
    if (script.indexes != null) return;
    script.mutex.unlock();
    return error.Stopped;
}

pub fn leave(script: *Script) void {
    script.mutex.unlock();
}

pub fn openFile(script: *Script, given: []const u8) Error!usize {
    const path, const stat = try script.locate(given);
    defer script.gpa.free(path);
    if (script.files_by_path.get(path)) |known| if (known.stat.isUnchanged(stat)) return known.id;
    const arena = script.arena.allocator();
    const file = try arena.create(File);
    file.* = .{ .id = script.files.items.len, .stat = stat, .source = .{
        .path = try arena.dupeSentinel(u8, path, 0),
        .storage = script.storage,
        .remote = script.storage.remoteFor(path),
        .bytes = stat.bytes,
    } };
    try script.files.append(arena, file);
    try script.files_by_path.put(arena, file.source.path.?, file);
    return file.id;
}

/// The file is closed once the rows that were finished before this call have been read.
pub fn closeFile(script: *Script, file_id: usize) Error!void {
    const source = &(try script.fileAt(file_id)).source;
    if (script.closed.last() != source) try script.closed.append(script.gpa, source);
}

pub fn addEntry(script: *Script, file_id: usize, field: []const u8, offset: u64, size: u64) Error!void {
    const file = try script.fileAt(file_id);
    const source = &file.source;
    if (!script.isSelected()) return;
    const indexes = &script.indexes.?;
    if (try script.indexOf(file)) |index| {
        if (indexes.find(index, offset, size) catch |err| return script.adopt(err)) |found| {
            if (file.guarded_by != index) try script.guard(file, index);
            if (!index.header.isPacked()) return script.draft.addIndexed(script.gpa, field, source, &found.member, index.is_legacy);
            const origin: Unpacking.Origin = .{ .source = source, .index_path = try script.keptPath(file, index), .header = &index.header, .block = found.block };
            return Unpacking.add(script.gpa, &script.draft, field, origin, &found.member, .{ 0, size }) catch |err| {
                return if (err == error.Damaged) script.fail(Unpacking.misplaced(script.gpa, origin)) else error.OutOfMemory;
            };
        }
        if (index.header.isPacked() and file.index == index) return script.fail(.init(script.gpa, .invalid, source.path.?, "{d} bytes at " ++
            "offset {d} are no whole member, and only those can be read of a packed shard", .{ size, offset }));
    }
    if (offset > source.bytes or size > source.bytes - offset) return script.fail(.init(
        script.gpa,
        .invalid,
        source.path.?,
        "{d} bytes at offset {d} reach past the end of the file, which has {d} bytes",
        .{ size, offset, source.bytes },
    ));
    try script.draft.addRange(script.gpa, field, .{ .source = source, .offset = offset, .size = size });
}

pub fn addBytes(script: *Script, field: []const u8, data: []const u8) Error!void {
    if (script.isSelected()) try script.draft.addBytes(script.gpa, field, data);
}

/// Waits while the budget is full.
pub fn finishRow(script: *Script) Error!void {
    const is_selected = script.isSelected();
    script.row_count += 1;
    if (!is_selected) return;
    const pipeline = script.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    while (!pipeline.is_stopped and !pipeline.hasRoom(.script)) pipeline.has_room.wait(&pipeline.mutex, .never);
    if (pipeline.is_stopped) return error.Stopped;
    const batch = pipeline.open orelse try pipeline.newBatch();
    pipeline.open = batch;
    try batch.takeRow(script.gpa, &script.draft);
    try batch.retired.appendSlice(script.gpa, script.closed.items);
    script.closed.items.len = 0;
    if (pipeline.is_hungry or pipeline.isFull(batch, false)) pipeline.sealOpen();
}

/// Says that no more rows will come. It needs no `enter`.
pub fn complete(script: *Script) void {
    const pipeline = script.pipeline;
    pipeline.mutex.lock();
    defer pipeline.mutex.unlock();
    if (!pipeline.is_stopped) pipeline.sealOpen();
    pipeline.is_complete = true;
    pipeline.has_batch.broadcast();
}

pub fn openIndex(script: *Script, given: []const u8) Error!*const ScriptIndexes.Index {
    const path, const stat = try script.locate(given);
    defer script.gpa.free(path);
    return script.indexes.?.open(path, stat) catch |err| script.adopt(err);
}

pub fn blockOfRow(script: *Script, index_id: usize, row_index: u64) Error!*const utix.Block {
    const indexes = &script.indexes.?;
    if (index_id >= indexes.all.items.len) return script.refuse("that is not an index");
    const index = indexes.all.items[index_id];
    if (row_index >= index.header.row_count) return script.fail(.init(
        script.gpa,
        .invalid,
        index.source.index_path.?,
        "there is no row {d}: the index has {d}, numbered from 0",
        .{ row_index, index.header.row_count },
    ));
    return indexes.blockOfRow(index, row_index) catch |err| script.adopt(err);
}

/// Appends the names in a folder to `names`, sorted by their bytes, each ending in NUL.
pub fn list(script: *Script, folder: []const u8, names: *std.ArrayList(u8)) Error!void {
    if (std.mem.findScalar(u8, folder, 0) != null) return script.refuse("a path cannot hold a NUL byte");
    var arena: std.heap.ArenaAllocator = .init(script.gpa);
    defer arena.deinit();
    var found: std.ArrayList([]const u8) = .empty;
    const errno = try script.storage.list(arena.allocator(), folder, &found);
    if (script.storage.problem(folder, errno)) |problem| return script.fail(.ofRemote(script.gpa, .invalid, folder, errno, problem));
    if (errno != .SUCCESS) return script.fail(.init(script.gpa, .invalid, folder, "cannot be listed: {s}", .{io.describe(errno)}));
    // A store lists all that lies below.
    for (found.items) |*name| name.* = std.mem.sliceTo(name.*, '/');
    io.paths.sort([]const u8, found.items);
    for (found.items, 0..) |name, i| {
        if (i > 0 and std.mem.eql(u8, name, found.items[i - 1])) continue;
        try names.appendSlice(script.gpa, name);
        try names.append(script.gpa, 0);
    }
}

fn isSelected(script: *const Script) bool {
    return script.row_count >= script.selection.first and (script.row_count - script.selection.first) % script.selection.step == 0;
}

/// A shard that was rewritten matches no index under another name. So failing all else, the index
/// that the script has just read from is taken to be the file's, unless another has a claim on it.
fn indexOf(script: *Script, file: *File) Allocator.Error!?*ScriptIndexes.Index {
    const indexes = &script.indexes.?;
    if (file.paired_at != indexes.all.items.len) file.index = try indexes.pair(file.source.path.?, file.stat);
    file.paired_at = indexes.all.items.len;
    if (file.index) |index| return index;
    const latest = indexes.latest orelse return null;
    return if (latest.liesBesideAnother(file.stat)) null else latest;
}

/// Batches may outlive the script's indexes, and so need a path of their own.
fn keptPath(script: *Script, file: *File, index: *const ScriptIndexes.Index) Allocator.Error![:0]const u8 {
    const path = index.source.index_path.?;
    if (!std.mem.eql(u8, file.index_path, path)) file.index_path = try script.arena.allocator().dupeSentinel(u8, path, 0);
    return file.index_path;
}

/// The checks of a shard as a whole, which a dataset makes when it first uses one.
fn guard(script: *Script, file: *File, index: *ScriptIndexes.Index) Error!void {
    const header = &index.header;
    if (!index.is_legacy and header.shard_bytes != file.source.bytes) {
        return script.fail(.resized(script.gpa, file.source.path.?, .{ .before = header.shard_bytes, .now = file.source.bytes }));
    }
    if (header.end_marker_offset != 0) try script.draft.addGuard(script.gpa, .ofEndMarker(&file.source, header.end_marker_offset));
    file.guarded_by = index;
}

/// The absolute path, which the caller frees, so that a later change of folder does no harm.
fn locate(script: *Script, given: []const u8) Error!struct { [:0]u8, io.Stat } {
    if (std.mem.findScalar(u8, given, 0) != null) return script.refuse("a path cannot hold a NUL byte");
    const path = try io.paths.anchored(script.gpa, given);
    errdefer script.gpa.free(path);
    var stat: io.Stat = undefined;
    const errno = script.storage.statFile(path, &stat);
    if (errno == .SUCCESS) return .{ path, stat };
    if (script.storage.problem(path, errno)) |problem| return script.fail(.ofRemote(script.gpa, .invalid, path, errno, problem));
    return script.fail(.init(script.gpa, .invalid, given, "cannot be opened: {s}{s}", .{
        io.describe(errno),
        if (errno == .NOENT and std.mem.endsWith(u8, given, utix.suffix)) "; run `ultar-index` on its shard" else "",
    }));
}

fn fileAt(script: *Script, file_id: usize) Error!*File {
    return if (file_id < script.files.items.len) script.files.items[file_id] else script.refuse("that is not a file");
}

fn adopt(script: *Script, err: ScriptIndexes.Error) Error {
    return if (err == error.Failed) script.fail(script.indexes.?.reader.failure.clone(script.gpa)) else err;
}

fn refuse(script: *Script, message: []const u8) Error {
    return script.fail(Failure.clone(.{ .kind = .invalid, .text = message }, script.gpa));
}

fn fail(script: *Script, failure: Failure) Error {
    script.setFailure(failure);
    return error.Failed;
}

fn setFailure(script: *Script, failure: ?Failure) void {
    if (script.failure) |former| former.deinit(script.gpa);
    script.failure = failure;
}
