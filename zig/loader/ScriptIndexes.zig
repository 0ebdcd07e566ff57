//! The indexes that a script has opened, and which of their members a byte range is.
//!
//! A script names shards and indexes separately, so they are paired by their paths and contents.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Reader = @import("catalog").Reader;
const Source = @import("catalog").Source;
const ScriptIndexes = @This();

gpa: Allocator,
storage: io.Storage,
reader: Reader,
arena: std.heap.ArenaAllocator,
/// Each path's latest index. An index that has been rebuilt is a new one.
by_path: std.StringHashMapUnmanaged(*Index) = .empty,
/// The latest index of each file name; earlier ones follow through `namesake`.
by_name: std.StringHashMapUnmanaged(*Index) = .empty,
by_content: std.AutoHashMapUnmanaged(Content, *Index) = .empty,
all: std.ArrayList(*Index) = .empty,
/// The index whose row the script has read last.
latest: ?*Index = null,
/// The indexes that have a table, the oldest first.
tabled: io.Queue(Index) = .{},
table_bytes: u64 = 0,

pub const Error = Reader.Error;

/// A script that collects rows holds ten times as much of each in Lua.
const table_bytes_max = 256 << 20;

pub const Index = struct {
    id: usize,
    source: Source,
    stat: io.Stat,
    header: utix.Header = undefined,
    is_legacy: bool = false,
    /// Of the file at its path without the suffix, if there is one.
    shard_inode: ?u64,
    namesake: ?*Index = null,
    /// The row that the script has read last, and the member of it to try first.
    row_index: ?u64 = null,
    member_hint: usize = 0,
    /// All members by offset, once the script has strayed from its latest row.
    table: ?[]Tabled = null,
    next: ?*Index = null,

    pub fn liesBesideAnother(index: *const Index, file: io.Stat) bool {
        return (index.shard_inode orelse file.inode) != file.inode;
    }

    fn content(index: *const Index) Content {
        return .{ .bytes = index.header.shard_bytes, .first_header_check = index.header.first_header_check };
    }
};

const Content = struct { bytes: u64, first_header_check: u64 };

pub const Found = struct { member: utix.Member, block: *const utix.Block };
const Tabled = struct { offset: u64, block_index: u32, member_index: u32 };

/// It must not move afterwards.
pub fn init(indexes: *ScriptIndexes, gpa: Allocator, loop: io.Loop, storage: io.Storage, cache_bytes: u64) void {
    indexes.* = .{ .gpa = gpa, .storage = storage, .reader = undefined, .arena = .init(gpa) };
    indexes.reader.init(loop, cache_bytes);
    indexes.reader.files.own_count_max = 16;
}

pub fn deinit(indexes: *ScriptIndexes) void {
    indexes.reader.deinit();
    while (indexes.tabled.pop()) |index| indexes.gpa.free(index.table.?);
    indexes.arena.deinit();
}

/// `path` is absolute, and `stat` is its file's.
pub fn open(indexes: *ScriptIndexes, path: []const u8, stat: io.Stat) Error!*Index {
    if (indexes.by_path.get(path)) |known| if (known.stat.isUnchanged(stat)) return known;
    const arena = indexes.arena.allocator();
    const kept = try arena.dupeSentinel(u8, path, 0);
    var shard_stat: io.Stat = undefined;
    const shard_path = try arena.dupeSentinel(u8, std.mem.cutSuffix(u8, path, utix.suffix) orelse "", 0);
    const index = try arena.create(Index);
    index.* = .{
        .id = indexes.all.items.len,
        .source = .{ .index_path = kept, .storage = indexes.storage },
        .stat = stat,
        .shard_inode = if (indexes.storage.statFile(shard_path, &shard_stat) == .SUCCESS) shard_stat.inode else null,
    };
    const root = try indexes.reader.load(try indexes.reader.cache.acquireRoot(&index.source));
    index.header = root.header;
    index.is_legacy = root.is_legacy;
    index.source.rows = .{ .count = root.header.row_count, .digest = root.header.digest, .payload_digest = root.header.payload_digest };

    try indexes.all.append(arena, index);
    try indexes.by_path.put(arena, kept, index);
    if (!index.is_legacy) try indexes.by_content.put(arena, index.content(), index);
    if (try indexes.by_name.fetchPut(arena, std.fs.path.basenamePosix(kept), index)) |earlier| index.namesake = earlier.value;
    return index;
}

/// The block that holds a row, valid until the next call.
pub fn blockOfRow(indexes: *ScriptIndexes, index: *Index, row_index: u64) Error!*const utix.Block {
    const block_index = row_index / utix.Block.row_count_max;
    const has_stepped_on = if (index.row_index) |before| before / utix.Block.row_count_max + 1 == block_index else false;
    if (has_stepped_on) for (block_index + 1..@min(block_index + 5, index.header.blockCount())) |ahead| {
        indexes.reader.cache.release(try indexes.reader.cache.acquireBlock(&index.source, ahead));
        _ = indexes.reader.loop.poll(.now);
    };
    index.row_index = row_index;
    index.member_hint = 0;
    indexes.latest = index;
    return indexes.block(index, block_index);
}

/// The index that belongs to a file: the one beside it; else one of its name that is not another
/// shard's, whose path ends most like the file's; else one made from the same size and first
/// header. A file that has none of those gets the index that the script read last, at each range.
pub fn pair(indexes: *ScriptIndexes, path: [:0]const u8, stat: io.Stat) Allocator.Error!?*Index {
    const wanted = try std.mem.concat(indexes.gpa, u8, &.{ path, utix.suffix });
    defer indexes.gpa.free(wanted);
    if (indexes.by_path.get(wanted)) |beside| return beside;
    if (indexes.all.items.len == 0) return null;

    var head: [tar.scanner.head_bytes]u8 = undefined;
    const content: Content = .{ .bytes = stat.bytes, .first_header_check = tar.scanner.firstCheck(indexes.storage.readStart(path, &head) orelse "") };
    var best: ?*Index = null;
    var best_bytes: usize = 0;
    var next = indexes.by_name.get(std.fs.path.basenamePosix(wanted));
    while (next) |index| : (next = index.namesake) {
        if (index.liesBesideAnother(stat) and !std.meta.eql(index.content(), content)) continue;
        const other = index.source.index_path.?;
        var bytes: usize = 0;
        while (bytes < @min(wanted.len, other.len) and wanted[wanted.len - 1 - bytes] == other[other.len - 1 - bytes]) bytes += 1;
        if (bytes > best_bytes) best, best_bytes = .{ index, bytes };
    }
    return best orelse indexes.by_content.get(content);
}

/// The member whose payload is this range, valid until the next call.
pub fn find(indexes: *ScriptIndexes, index: *Index, offset: u64, size: u64) Error!?Found {
    if (index.row_index) |row_index| {
        const latest = try indexes.block(index, row_index / utix.Block.row_count_max);
        const start, const end = latest.memberSpan(row_index % utix.Block.row_count_max);
        for (0..end - start) |step| {
            const position = (index.member_hint + step) % (end - start);
            const member = latest.member(start + position);
            if (offset < member.payloadOffset() or offset - member.payloadOffset() >= @max(member.size, 1)) continue;
            index.member_hint = position + 1;
            // Part of a member cannot be another member.
            return if (offset == member.payloadOffset() and size == member.size) .{ .member = member, .block = latest } else null;
        }
    }
    const table = index.table orelse try indexes.buildTable(index);
    const found = table[
        std.sort.binarySearch(Tabled, table, offset, struct {
            fn order(wanted: u64, item: Tabled) std.math.Order {
                return std.math.order(wanted, item.offset);
            }
        }.order) orelse return null
    ];
    const own = try indexes.block(index, found.block_index);
    const member = own.member(found.member_index);
    return if (member.size == size) .{ .member = member, .block = own } else null;
}

fn buildTable(indexes: *ScriptIndexes, index: *Index) Error![]Tabled {
    const gpa = indexes.gpa;
    var table: std.ArrayList(Tabled) = .empty;
    errdefer table.deinit(gpa);
    for (0..index.header.blockCount()) |block_index| {
        const each = try indexes.block(index, block_index);
        for (0..each.memberSpan(each.rowCount() - 1)[1]) |member_index| try table.append(gpa, .{
            .offset = each.member(member_index).payloadOffset(),
            .block_index = std.math.cast(u32, block_index) orelse return error.OutOfMemory,
            .member_index = @intCast(member_index),
        });
    }
    std.mem.sortUnstable(Tabled, table.items, {}, struct {
        fn isBefore(_: void, a: Tabled, b: Tabled) bool {
            return a.offset < b.offset;
        }
    }.isBefore);

    while (indexes.table_bytes > table_bytes_max) {
        const oldest = indexes.tabled.pop().?;
        indexes.table_bytes -= oldest.table.?.len * @sizeOf(Tabled);
        gpa.free(oldest.table.?);
        oldest.table = null;
    }
    index.table = try table.toOwnedSlice(gpa);
    indexes.table_bytes += index.table.?.len * @sizeOf(Tabled);
    indexes.tabled.push(index);
    return index.table.?;
}

fn block(indexes: *ScriptIndexes, index: *Index, block_index: u64) Error!*const utix.Block {
    return &(try indexes.reader.load(try indexes.reader.cache.acquireBlock(&index.source, block_index))).block;
}
