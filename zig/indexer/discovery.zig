//! Turns files, folders and patterns into the list of shards, and says where each index goes.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const keys = @import("keys");
const tar = @import("tar");
const utix = @import("utix");
const Options = @import("Options.zig");
const Report = @import("Report.zig");
const Walk = @import("Walk.zig");
const pair = @import("pair.zig");
const pattern = @import("pattern.zig");
const ranges = @import("ranges.zig");

pub const Shard = struct {
    /// Spelled as the user did.
    path: [:0]const u8,
    index_path: [:0]const u8 = "",
    /// Failed from the start if the input names no shard, as with an empty folder.
    report: Report = .{},
};

/// An input that is a folder. Its shards are `shards[start..end]`.
pub const Folder = struct {
    /// Ends in a slash, and starts the path of each of its shards.
    path: []const u8,
    /// The same for their indexes.
    index_path: []const u8 = "",
    start: usize,
    end: usize,
    /// The shards, by relative name, beside which there is an index.
    indexed: Walk.Names,
};

pub const Found = struct {
    shards: []Shard = &.{},
    folders: []Folder = &.{},
    /// The absolute folder that `out_dir` mirrors.
    base: []const u8 = "/",
    working_folder: []const u8 = "/",
    /// Sentences about the inputs, as against any one shard.
    warnings: std.ArrayList([]const u8) = .empty,
};

pub const Error = Allocator.Error || error{Invalid};

/// The result lives in `arena`, except for the texts of its reports, which are from `gpa`. On
/// `error.Invalid`, `problem` says what is wrong.
pub fn discover(gpa: Allocator, arena: Allocator, options: *const Options, problem: *[]const u8) Error!Found {
    var finder: Finder = .{ .gpa = gpa, .arena = arena, .options = options, .problem = problem };
    defer finder.shards.deinit(gpa);
    errdefer for (finder.shards.items) |*shard| shard.report.clearText(gpa);
    for (options.inputs) |input| try finder.addInput(input);
    if (finder.shards.items.len == 0 and options.inputs.len > 0) return finder.refuse(options.inputs[0], "is not a shard but its index; give the shard");
    const working_folder = try std.mem.concat(arena, u8, &.{ "/", try io.paths.anchored(arena, "") });
    return .{
        .base = try finder.placeIndexes(options, working_folder),
        .shards = try arena.dupe(Shard, finder.shards.items),
        .folders = finder.folders.items,
        .working_folder = working_folder,
        .warnings = finder.warnings,
    };
}

const Finder = struct {
    gpa: Allocator,
    arena: Allocator,
    options: *const Options,
    problem: *[]const u8,
    shards: std.ArrayList(Shard) = .empty,
    folders: std.ArrayList(Folder) = .empty,
    warnings: std.ArrayList([]const u8) = .empty,
    /// As it was named. To name it twice in the same way repeats it.
    latest_pair: []const u8 = "",

    fn addInput(finder: *Finder, input: []const u8) Error!void {
        if (input.len == 0 or std.mem.findScalar(u8, input, 0) != null) return finder.refuse(input, "is not a path");
        if (finder.options.is_literal) return finder.shards.append(finder.gpa, .{ .path = try finder.terminated(input) });
        if (std.mem.find(u8, input, "://") != null and !finder.isRemote(input) and !try finder.exists(input)) {
            // What follows may hold a password or a signature.
            const scheme = input[0 .. std.mem.find(u8, input, "://").? + "://".len];
            return finder.refuse(scheme, "starts a URL; those of s3, gs, az, hf and http(s) are for `ultar-dataloader index` and for Python");
        }
        const braced = try ranges.toBraces(finder.arena, input);
        const is_plain = std.mem.findScalar(u8, braced, '{') == null;
        const unclear = ranges.findUnclear(input[if (finder.isRemote(input)) @min(input.len, io.paths.topBytes(input)) else 0..]);
        // A name that exists means itself, whatever characters it has.
        if ((is_plain and unclear == null) or try finder.exists(input)) return finder.addMatches(input);
        if (unclear) |range| return finder.refuse(input, try finder.arena.print(
            "has brackets, which match a single character; for the shards from {0s} to {1s}, write {{{0s}..{1s}}}",
            range,
        ));
        var paths: std.ArrayList([]const u8) = .empty;
        pattern.expandBraces(finder.arena, braced, &paths) catch |err| return switch (err) {
            error.OutOfMemory => error.OutOfMemory,
            error.TooMany => finder.refuse(input, std.fmt.comptimePrint(
                "expands to more than the limit of {d} paths or {d} MiB; give the folder instead",
                .{ pattern.path_count_max, pattern.path_bytes_max >> 20 },
            )),
        };
        for (paths.items) |path| try finder.addMatches(path);
    }

    fn addMatches(finder: *Finder, path: []const u8) Error!void {
        const top_bytes = if (finder.isRemote(path)) @min(path.len, io.paths.topBytes(path)) else 0;
        if (!pattern.hasWildcard(path[top_bytes..]) or try finder.exists(path)) return finder.addPath(path);
        if (std.mem.find(u8, path, "**") != null) return finder.refuse(path, "uses **; give the folder, which is searched in full");
        const matches = if (top_bytes > 0)
            try finder.matchObjects(path, top_bytes) orelse return
        else
            pattern.expandWildcards(finder.arena, try finder.terminated(path)) catch |err| {
                return if (err == error.Unlisted) finder.addUnlisted(path, pattern.unlisted_errno) else error.OutOfMemory;
            };
        io.paths.sort([]const u8, matches);
        const count_before = finder.shards.items.len;
        for (matches) |match| try finder.addPath(match);
        if (finder.shards.items.len == count_before) try finder.addFailure(path, "no shard matches this pattern; check the path", .{});
    }

    /// Null if the listing has failed, which it reports.
    fn matchObjects(finder: *Finder, path: []const u8, top_bytes: usize) Allocator.Error!?[][]const u8 {
        const arena = finder.arena;
        const folder = io.paths.folderOf(path[0..std.mem.findAnyPos(u8, path, top_bytes, "*?[").?]);
        var names: std.ArrayList([]const u8) = .empty;
        const errno = try finder.options.storage.list(arena, folder, &names);
        if (errno != .SUCCESS) {
            try finder.addUnlisted(folder, errno);
            return null;
        }
        const wanted = try finder.terminated(path[folder.len..]);
        const depth = std.mem.countScalar(u8, std.mem.trimEnd(u8, wanted, "/"), '/');
        var matches: std.array_hash_map.String(void) = .empty;
        for (names.items) |name| {
            // A match with more below it is a folder.
            var parts = std.mem.splitScalar(u8, name, '/');
            for (0..depth + 1) |_| _ = parts.next();
            const match = name[0 .. name.len - parts.rest().len];
            const bare = if (std.mem.endsWith(u8, wanted, "/")) match else std.mem.trimEnd(u8, match, "/");
            if (pattern.matches(wanted, try finder.terminated(bare))) try matches.put(arena, try std.mem.concat(arena, u8, &.{ folder, match }), {});
        }
        return matches.keys();
    }

    fn addPath(finder: *Finder, path: []const u8) Error!void {
        // `ultar-index data/*` must work a second time, too.
        if (isOurs(std.fs.path.basenamePosix(path))) return;
        if (try finder.addPair(path)) return;
        const kept = try finder.terminated(path);
        var stat: io.Stat = undefined;
        if (finder.isRemote(path)) {
            // A web server may answer for a folder with a page, or with a refusal.
            const storage = finder.options.storage;
            const manifest = try std.mem.concatWithSentinel(finder.arena, u8, &.{ path, "/", utix.Manifest.file_name }, 0);
            const is_folder = std.mem.endsWith(u8, path, "/") or
                (!Walk.isShardName(path) and (storage.statFile(manifest, &stat) == .SUCCESS or storage.statFile(kept, &stat) == .NOENT));
            return if (is_folder) finder.addFolder(path) else finder.shards.append(finder.gpa, .{ .path = kept });
        }
        // Asking about each of many shards would cost a round trip apiece, before any work starts.
        const may_be_folder = !Walk.isShardName(path) or finder.shards.items.len < 16;
        if (may_be_folder and io.blocking.statFile(kept, &stat) == .ISDIR) return finder.addFolder(path);
        try finder.shards.append(finder.gpa, .{ .path = kept });
    }

    /// Any of its files names a token pair, and so does the start that they share. Returns whether it is one.
    fn addPair(finder: *Finder, path: []const u8) Error!bool {
        const stem = for ([_][]const u8{ pair.suffix, pair.idx_suffix, pair.keys_suffix }) |suffix| {
            if (std.mem.cutSuffix(u8, path, suffix)) |start| break start;
        } else path;
        if (Walk.isShardName(stem)) return false;
        const bin = try std.mem.concatWithSentinel(finder.arena, u8, &.{ stem, pair.suffix }, 0);
        if (stem.len == path.len and (try finder.exists(path) or !try finder.exists(bin))) return false;
        var stat: io.Stat = undefined;
        if (!finder.isRemote(path) and io.blocking.statFile(try finder.terminated(path), &stat) == .ISDIR) return false;
        // A pattern may match all three.
        const follows_bin = if (finder.shards.lastPtr()) |last| std.mem.eql(u8, last.path, bin) else false;
        const is_new = !follows_bin or std.mem.eql(u8, path, finder.latest_pair);
        if (is_new) try finder.shards.append(finder.gpa, .{ .path = bin });
        finder.latest_pair = try finder.terminated(path);
        return true;
    }

    fn addFolder(finder: *Finder, path: []const u8) Error!void {
        const root = try withSlash(finder.arena, path);
        const start = finder.shards.items.len;
        const options = finder.options;
        const is_mirrored = options.out_dir != null and options.base == null and options.inputs.len == 1;
        const walk = try Walk.run(finder.gpa, finder.arena, options.storage, root, if (is_mirrored) try withSlash(finder.arena, options.out_dir.?) else null);
        try finder.shards.ensureUnusedCapacity(finder.gpa, walk.shards.items.len);
        for (walk.shards.items) |shard_path| finder.shards.appendAssumeCapacity(.{ .path = shard_path });
        try finder.folders.append(finder.arena, .{ .path = root, .start = start, .end = finder.shards.items.len, .indexed = walk.indexed });
        try finder.warnings.appendSlice(finder.arena, walk.warnings.items);
        for (walk.failures.items) |failure| try finder.addUnlisted(failure.path, failure.errno);
        for (walk.unusable.items) |file| try finder.addFailure(file.path, "{s}", .{file.problem});
        if (finder.shards.items.len == start) try finder.addFailure(path, "the folder holds no .tar file or other shard; check the path", .{});
    }

    fn addUnlisted(finder: *Finder, path: []const u8, errno: io.Errno) Allocator.Error!void {
        try finder.addFailure(path, "the folder cannot be listed: {s}; check its permissions", .{io.describe(errno)});
        finder.shards.lastPtr().?.report.outcome = .ofUnopened(errno);
        _ = finder.shards.lastPtr().?.report.failAsRemote(finder.gpa, .unreadable, finder.options.storage, path, errno);
    }

    fn addFailure(finder: *Finder, path: []const u8, comptime format: []const u8, args: anytype) Allocator.Error!void {
        try finder.shards.append(finder.gpa, .{ .path = try finder.terminated(path) });
        finder.shards.lastPtr().?.report.fail(finder.gpa, .unreadable, .{ .path = path }, format, args);
    }

    /// Returns the base.
    fn placeIndexes(finder: *Finder, options: *const Options, working_folder: []const u8) Error![]const u8 {
        var mirror: Mirror = .{ .arena = finder.arena, .working_folder = working_folder };
        // A shard of a folder input is placed by that input, and any other by its own folder.
        const anchors = try finder.gpa.alloc([]const u8, finder.shards.items.len);
        defer finder.gpa.free(anchors);
        for (anchors, finder.shards.items) |*anchor, shard| anchor.* = io.paths.folderOf(shard.path);
        for (finder.folders.items) |folder| @memset(anchors[folder.start..folder.end], folder.path);
        if (options.base) |base| mirror.base = try mirror.absolute(base) else for (anchors) |anchor| try mirror.cover(anchor);

        const out_dir = if (options.out_dir) |path| try withSlash(finder.arena, path) else null;
        for (anchors, finder.shards.items) |anchor, *shard| {
            const parts = try mirror.place(out_dir, anchor) ++ [_][]const u8{ shard.path[anchor.len..], utix.suffix };
            shard.index_path = try std.mem.concatWithSentinel(finder.arena, u8, &parts, 0);
        }
        for (finder.folders.items) |*folder| {
            if (folder.start < folder.end) folder.index_path = try std.mem.concat(finder.arena, u8, &try mirror.place(out_dir, folder.path));
        }
        return mirror.base orelse "/";
    }

    fn isRemote(finder: *const Finder, path: []const u8) bool {
        return finder.options.storage.remoteFor(path) != null;
    }

    /// A URL is taken to be a pattern without asking.
    fn exists(finder: *Finder, path: []const u8) Allocator.Error!bool {
        if (finder.isRemote(path)) return false;
        var stat: io.Stat = undefined;
        const errno = io.blocking.statFile(try finder.terminated(path), &stat);
        return errno == .SUCCESS or errno == .ISDIR;
    }

    fn terminated(finder: *Finder, path: []const u8) Allocator.Error![:0]const u8 {
        return finder.arena.dupeSentinel(u8, path, 0);
    }

    fn refuse(finder: *Finder, input: []const u8, reason: []const u8) Error {
        finder.problem.* = try finder.arena.print("'{f}' {s}", .{ tar.printable(input), reason });
        return error.Invalid;
    }
};

/// Maps the folders of shards to folders under `out_dir`. All of them end in a slash.
const Mirror = struct {
    arena: Allocator,
    working_folder: []const u8,
    base: ?[]const u8 = null,
    /// Neighbouring shards mostly share their folder.
    last: ?struct { given: []const u8, absolute: []const u8 } = null,

    /// Shortens the base until it holds `folder`.
    fn cover(mirror: *Mirror, folder: []const u8) Allocator.Error!void {
        const path = try mirror.absolute(folder);
        mirror.base = io.paths.commonFolder(mirror.base orelse path, path);
    }

    fn place(mirror: *Mirror, out_dir: ?[]const u8, folder: []const u8) Allocator.Error![2][]const u8 {
        const root = out_dir orelse return .{ "", folder };
        const path = try mirror.absolute(folder);
        return .{ root, std.mem.cutPrefix(u8, path, mirror.base.?) orelse path[1..] };
    }

    fn absolute(mirror: *Mirror, folder: []const u8) Allocator.Error![]const u8 {
        if (mirror.last) |last| if (std.mem.eql(u8, last.given, folder)) return last.absolute;
        // A URL is mirrored as if its scheme were a folder in the root.
        const start = if (io.paths.isUrl(folder)) "/" else mirror.working_folder;
        const path = try withSlash(mirror.arena, try std.fs.path.resolvePosix(mirror.arena, &.{ start, folder }));
        mirror.last = .{ .given = folder, .absolute = path };
        return path;
    }
};

/// Whether a run writes files of this name.
pub fn isOurs(name: []const u8) bool {
    return std.mem.endsWith(u8, name, utix.suffix) or std.mem.eql(u8, name, utix.Manifest.file_name) or
        std.mem.eql(u8, name, keys.List.file_name) or keys.List.isSegmentName(name);
}

fn withSlash(arena: Allocator, path: []const u8) Allocator.Error![]const u8 {
    return if (std.mem.endsWith(u8, path, "/")) path else std.mem.concat(arena, u8, &.{ path, "/" });
}
