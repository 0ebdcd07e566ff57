//! Lists the shards and the indexes under one folder, by their names alone.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const pair = @import("pair.zig");

const Walk = @This();

gpa: Allocator,
arena: Allocator,
root_bytes: usize,
/// Sorted.
shards: std.ArrayList([:0]const u8) = .empty,
/// The shards, by relative name, for which an index was seen.
indexed: Names = .empty,
failures: std.ArrayList(struct { path: []const u8, errno: io.Errno }) = .empty,
/// Files with samples that cannot be read as they are. A problem is the cause, "; " and the remedy.
unusable: std.ArrayList(struct { path: []const u8, problem: []const u8 }) = .empty,
/// The first part of each tar that `split` has cut up.
first_parts: std.ArrayList(struct { path: []const u8, whole: []const u8 }) = .empty,
/// The paths that end like either file of a token pair.
pair_files: std.array_hash_map.String(void) = .empty,
warnings: std.ArrayList([]const u8) = .empty,

pub const Names = std.StringHashMapUnmanaged(void);

/// Only gzip and zip can be indexed, but passing the others over would drop their samples in silence.
const compressed_suffixes = [_][]const u8{
    ".tar.gz", ".tgz",  ".tar.zst", ".tar.zstd", ".tzst",    ".tar.xz",
    ".txz",    ".tbz2", ".tar.bz2", ".tbz",      ".tar.lz4", ".zip",
};

/// Links may lead back to a folder that is being listed.
const Ancestor = struct { stat: io.Stat, parent: ?*const Ancestor };

/// `root` ends in a slash. If its server cannot list, the names are those of its manifest, or else of
/// the one in `index_folder`. The result lives in `arena`.
pub fn run(gpa: Allocator, arena: Allocator, storage: io.Storage, root: []const u8, index_folder: ?[]const u8) Allocator.Error!Walk {
    var walk: Walk = .{ .gpa = gpa, .arena = arena, .root_bytes = root.len };
    if (storage.remoteFor(root) != null) try walk.visitRemote(storage, root, index_folder) else try walk.visit(try arena.dupeSentinel(u8, root, 0), null);
    try walk.refuseParts();
    try walk.dropUnpacked();
    try walk.addPairs();
    io.paths.sort([:0]const u8, walk.shards.items);
    return walk;
}

pub fn describeNewer(arena: Allocator, manifest_path: []const u8) Allocator.Error![]const u8 {
    return arena.print("{f}: this manifest is of a newer format, and is ignored; upgrade Ultar", .{tar.printable(manifest_path)});
}

pub fn isShardName(name: []const u8) bool {
    return std.ascii.endsWithIgnoreCase(name, ".tar") or compressedStem(name) != null;
}

fn visit(walk: *Walk, folder: [:0]const u8, parent: ?*const Ancestor) Allocator.Error!void {
    var here: Ancestor = .{ .stat = undefined, .parent = parent };
    const errno = io.blocking.statFile(folder, &here.stat);
    if (errno != .ISDIR) return walk.failures.append(walk.arena, .{ .path = folder, .errno = errno });
    var next = parent;
    while (next) |ancestor| : (next = ancestor.parent) {
        if (ancestor.stat.inode == here.stat.inode and ancestor.stat.device == here.stat.device) return;
    }
    for (try walk.list(folder)) |child| try walk.visit(child, &here);
}

fn visitRemote(walk: *Walk, storage: io.Storage, root: []const u8, index_folder: ?[]const u8) Allocator.Error!void {
    const arena = walk.arena;
    var names: std.ArrayList([]const u8) = .empty;
    var errno = try storage.list(arena, root, &names);
    for ([_]?[]const u8{ root, index_folder }) |folder| {
        if (errno != .OPNOTSUPP and errno != .ACCES) break;
        const path = try std.mem.concatWithSentinel(arena, u8, &.{ folder orelse break, utix.Manifest.file_name }, 0);
        var stat: io.Stat = undefined;
        const found = storage.statFile(path, &stat);
        // Where a listing is denied, so is an object that is not there.
        if (found != .SUCCESS and found != .NOENT and found != .ACCES) errno = found;
        if (found != .SUCCESS) continue;
        const manifest = utix.Manifest.decode(storage.readStart(path, try arena.alloc(u8, stat.bytes)) orelse continue) catch |err| {
            if (err == error.Newer) try walk.warnings.append(arena, try describeNewer(arena, path));
            continue;
        };
        for (0..manifest.shards.name.ends.count) |i| {
            const name = manifest.shards.name.get(i);
            try names.appendSlice(arena, &.{ name, try std.mem.concat(arena, u8, &.{ name, utix.suffix }) });
            if (std.mem.cutSuffix(u8, name, pair.suffix)) |stem| try names.append(arena, try std.mem.concat(arena, u8, &.{ stem, pair.idx_suffix }));
        }
        errno = .SUCCESS;
    }
    if (errno != .SUCCESS) return walk.failures.append(arena, .{ .path = root, .errno = errno });
    // Passing over `..` with the hidden names keeps a server from placing an index.
    each: for (names.items) |name| {
        var parts = std.mem.splitScalar(u8, name, '/');
        var has_empty_part = false;
        while (parts.next()) |part| {
            if (part.len == 0) has_empty_part = true else if (isHidden(part) or std.mem.findScalar(u8, part, 0) != null) continue :each;
        }
        if (!has_empty_part) {
            try walk.addFile(root, name);
        } else if (isShardName(name)) {
            try walk.unusable.append(arena, .{ .path = try std.mem.concat(arena, u8, &.{ root, name }), .problem = "its name has //, so it cannot be read; rename it" });
        }
    }
}

/// Tools keep their own state in hidden files, and macOS its `._shard.tar`.
fn isHidden(name: []const u8) bool {
    return name[0] == '.' or std.mem.eql(u8, name, "__MACOSX") or std.mem.eql(u8, name, "lost+found");
}

fn addFile(walk: *Walk, folder: []const u8, name: []const u8) Allocator.Error!void {
    if (isShardName(name)) {
        try walk.shards.append(walk.arena, try std.mem.concatWithSentinel(walk.arena, u8, &.{ folder, name }, 0));
    } else if (std.mem.cutSuffix(u8, name, utix.suffix)) |stem| {
        try walk.indexed.put(walk.arena, try std.mem.concat(walk.arena, u8, &.{ folder[walk.root_bytes..], stem }), {});
    } else if (std.mem.endsWith(u8, name, pair.suffix) or std.mem.endsWith(u8, name, pair.idx_suffix)) {
        try walk.pair_files.put(walk.arena, try std.mem.concat(walk.arena, u8, &.{ folder, name }), {});
    } else if (wholeOf(name)) |whole| {
        const path = try std.mem.concat(walk.arena, u8, &.{ folder, name });
        try walk.first_parts.append(walk.arena, .{ .path = path, .whole = path[0 .. folder.len + whole.len] });
    }
}

/// The shard's name, if this is the first of its parts: `a.tar.00`, `a.tar.001`, `a.tar.partaa`,
/// `a.tar.gz_aa` and the like. A lone `.1` is what wget calls a second download.
fn wholeOf(name: []const u8) ?[]const u8 {
    const numbered = std.mem.trimEnd(u8, std.mem.cutSuffix(u8, name, "1") orelse name, "0");
    const counted = if (numbered.len < name.len) numbered else std.mem.trimEnd(u8, name, "a");
    const bare = std.mem.trimEnd(u8, counted, "._-");
    const unlabelled = std.mem.cutSuffix(u8, bare, "part");
    const whole = std.mem.trimEnd(u8, unlabelled orelse bare, "._-");
    const counter = name[counted.len..];
    const is_first = counter.len > 1 or std.mem.eql(u8, counter, "0") or (counter.len == 1 and unlabelled != null);
    return if (is_first and isShardName(whole)) whole else null;
}

/// Beside archives, files with such common suffixes are something else, or another dataset.
fn addPairs(walk: *Walk) Allocator.Error!void {
    const arena = walk.arena;
    const has_archives = walk.shards.items.len > 0;
    for (walk.pair_files.keys()) |path| {
        const is_bin = std.mem.endsWith(u8, path, pair.suffix);
        const partner = if (is_bin) pair.idx_suffix else pair.suffix;
        const is_whole = walk.pair_files.contains(try std.mem.concat(arena, u8, &.{ path[0 .. path.len - partner.len], partner }));
        if (has_archives) {
            if (is_whole) return walk.warnings.append(arena, try arena.print("{f}: a folder that has archives stands for those alone; " ++
                "to read these tokens, name them, and to end this warning, move them out", .{tar.printable(path)}));
        } else if (!is_whole) {
            const problem = try arena.print("it has no {s} beside it; finish what was writing the folder, fetch that file, or move this one out", .{partner});
            try walk.unusable.append(arena, .{ .path = path, .problem = problem });
        } else if (is_bin) try walk.shards.append(arena, try arena.dupeSentinel(u8, path, 0));
    }
}

fn refuseParts(walk: *Walk) Allocator.Error!void {
    if (walk.first_parts.items.len == 0) return;
    var stems: Names = .empty;
    for (walk.shards.items) |path| try stems.put(walk.arena, stemOf(path), {});
    for (walk.first_parts.items) |part| if (!stems.contains(stemOf(part.whole))) try walk.unusable.append(walk.arena, .{
        .path = part.path,
        .problem = try walk.arena.print("this is the first part of a split tar; join its parts with `cat` into {f}", .{tar.printable(part.whole)}),
    });
}

fn stemOf(shard_name: []const u8) []const u8 {
    return compressedStem(shard_name) orelse shard_name[0 .. shard_name.len - ".tar".len];
}

/// Returns the folders within, so that only one is open at a time.
fn list(walk: *Walk, folder: [:0]const u8) Allocator.Error![]const [:0]const u8 {
    const arena = walk.arena;
    var children: std.ArrayList([:0]const u8) = .empty;
    const listing = try walk.gpa.create(io.blocking.Listing);
    defer walk.gpa.destroy(listing);
    listing.* = .init(folder);
    defer listing.deinit();
    while (listing.next()) |entry| {
        if (isHidden(entry.name)) continue;
        const is_folder = switch (entry.kind) {
            .file => false,
            .folder => true,
            .link => !isShardName(entry.name) and !std.mem.endsWith(u8, entry.name, utix.suffix) and isFolder(folder, entry.name),
            .unknown => isFolder(folder, entry.name),
        };
        if (is_folder) {
            try children.append(arena, try std.mem.concatWithSentinel(arena, u8, &.{ folder, entry.name, "/" }, 0));
            continue;
        }
        try walk.addFile(folder, entry.name);
    }
    if (listing.errno != .SUCCESS) try walk.failures.append(arena, .{ .path = folder, .errno = listing.errno });
    return children.items;
}

fn isFolder(folder: []const u8, name: []const u8) bool {
    var buffer: [std.os.linux.PATH_MAX]u8 = undefined;
    var stat: io.Stat = undefined;
    return io.blocking.statFile(std.mem.printSentinel(&buffer, "{s}{s}", .{ folder, name }, 0) catch return false, &stat) == .ISDIR;
}

/// A compressed shard that lies beside its plain form has been dealt with.
fn dropUnpacked(walk: *Walk) Allocator.Error!void {
    var plain: Names = .empty;
    const shards = walk.shards.items;
    for (shards) |path| {
        if (compressedStem(path) != null) break;
    } else return;
    for (shards) |path| if (compressedStem(path) == null) try plain.put(walk.arena, stemOf(path), {});
    walk.shards.items.len = 0;
    for (shards) |path| {
        const is_unpacked = if (compressedStem(path)) |stem| plain.contains(stem) else false;
        if (!is_unpacked) walk.shards.appendAssumeCapacity(path);
    }
}

fn compressedStem(name: []const u8) ?[]const u8 {
    for (compressed_suffixes) |suffix| if (std.ascii.endsWithIgnoreCase(name, suffix)) return name[0 .. name.len - suffix.len];
    return null;
}

test "only the first part of a split tar is taken for one" {
    for ([_][]const u8{ ".00", ".0", ".001", ".aa", "aa", "_aa", ".partaa", ".part-aa", ".part1", ".part_01", "-part-000" }) |suffix| {
        var buffer: [32]u8 = undefined;
        try std.testing.expectEqualStrings("a.tar", wholeOf(try std.mem.print(&buffer, "a.tar{s}", .{suffix})).?);
    }
    for ([_][]const u8{ "a.tar.1", "a.tar.ab", "a.tar.10", "a.tar.11", "a.tar.sha1", "a.tar.meta", "a.tar.part", "a.00", "a" }) |name| {
        try std.testing.expectEqual(null, wholeOf(name));
    }
}
