//! Notices local shards that a link has put into the list a second time.
//!
//! They stay in it: a link may be meant to repeat its shards, and a version may have recorded both.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const Shard = @import("discovery.zig").Shard;

const FileId = struct { device: u64, inode: u64 };

/// Appends a warning for the first shard that is found twice in each folder, and for each of
/// `links`, which are among the shards, that leads to another. All lives in `arena`.
pub fn find(arena: Allocator, shards: []const Shard, links: []const [:0]const u8, warnings: *std.ArrayList([]const u8)) Allocator.Error!void {
    var search: Search = .{ .arena = arena, .shards = shards, .warnings = warnings };
    var folder = io.paths.folderOf(if (shards.len > 0) shards[0].path else return);
    // Shards of one folder that are no links need not be asked about.
    for (shards) |shard| {
        if (links.len > 0 or !std.mem.eql(u8, folder, io.paths.folderOf(shard.path))) break;
    } else return;

    var first = try search.firstSpelling(folder);
    for (shards) |shard| {
        if (!std.mem.eql(u8, folder, io.paths.folderOf(shard.path))) {
            folder = io.paths.folderOf(shard.path);
            first = try search.firstSpelling(folder);
        }
        if (!std.mem.eql(u8, first, folder) and try search.warnIfListed(shard.path, first, shard.path[folder.len..])) first = folder;
    }

    var targets: std.StringHashMapUnmanaged([]const u8) = .empty;
    var buffer: [std.os.linux.PATH_MAX]u8 = undefined;
    for (links) |link| {
        const target = try arena.dupe(u8, std.mem.span(std.c.realpath(link, &buffer) orelse continue));
        const above = io.paths.folderOf(target);
        if (try search.warnIfListed(link, try search.firstSpelling(above), target[above.len..])) continue;
        if (try targets.fetchPut(arena, target, link)) |earlier| _ = try search.warnIfListed(link, "", earlier.value);
    }
}

const Search = struct {
    arena: Allocator,
    shards: []const Shard,
    warnings: *std.ArrayList([]const u8),
    folders: std.AutoHashMapUnmanaged(FileId, []const u8) = .empty,
    /// Filled when it is first needed.
    paths: std.StringHashMapUnmanaged(void) = .empty,

    /// The path by which this folder was first reached.
    fn firstSpelling(search: *Search, folder: []const u8) Allocator.Error![]const u8 {
        var stat: io.Stat = undefined;
        if (io.paths.isUrl(folder) or io.blocking.statFile(try search.arena.printSentinel("{s}.", .{folder}, 0), &stat) != .ISDIR) return folder;
        return (try search.folders.getOrPutValue(search.arena, .{ .device = stat.device, .inode = stat.inode }, folder)).value_ptr.*;
    }

    /// Returns whether it has warned.
    fn warnIfListed(search: *Search, path: []const u8, other_folder: []const u8, other_name: []const u8) Allocator.Error!bool {
        if (search.paths.count() == 0) for (search.shards) |shard| try search.paths.put(search.arena, shard.path, {});
        const other = try std.mem.concat(search.arena, u8, &.{ other_folder, other_name });
        if (std.mem.eql(u8, path, other) or !search.paths.contains(other)) return false;
        try search.warnings.append(search.arena, try search.arena.print(
            "{f} and {f} are the same file, so its rows come twice; remove the link that leads to it, or name only the shards that you mean",
            .{ tar.printable(other), tar.printable(path) },
        ));
        return true;
    }
};
