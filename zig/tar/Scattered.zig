//! The keys that have more than one run in an archive, with their members gathered.
//!
//! Only hashes are kept of the other keys, and not even those if the keys ascend.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Log = @import("Log.zig");
const Members = @import("Members.zig");
const Row = @import("Row.zig");
const Runs = @import("Runs.zig");
const RecordBuffer = @import("RecordBuffer.zig");
const Scattered = @This();

/// Sorted.
hashes: []const u64 = &.{},
/// For each hash, the last member of its chain on the record buffer, until `join` has decided.
chains: []RecordBuffer.Position = &.{},
record_buffer: RecordBuffer = .{},

const joined = std.math.maxInt(RecordBuffer.Position);
const apart = joined - 1;
const none = joined - 2;

const Record = struct {
    previous: ?RecordBuffer.Position,
    /// Kept once a run, so that keys whose hashes collide are never joined.
    key: ?[]const u8,
    field: []const u8,
    member: Members.Member,
};

pub const Verdict = enum {
    /// The key has just this run.
    single,
    /// This is the key's first run, and `row` now holds all its members.
    merged,
    /// An earlier run took this one's members.
    taken,
    /// This is the key's first run, and a field repeats among its runs.
    clashes,
    /// This is a later run of a key that clashes.
    kept_apart,
};

pub fn init(gpa: Allocator, log: *const Log) Row.Error!Scattered {
    var scattered: Scattered = .{ .hashes = try repeatedHashes(gpa, log) };
    errdefer scattered.deinit(gpa);
    if (scattered.hashes.len == 0) return scattered;
    scattered.chains = try gpa.alloc(RecordBuffer.Position, scattered.hashes.len);
    @memset(scattered.chains, none);

    var runs: Runs = try .init(gpa, log);
    defer runs.deinit();
    while (try runs.next()) |run| {
        const chain = scattered.chainOf(run) orelse continue;
        for (run.fields.items, run.members.items, 0..) |field, member, i| {
            chain.* = try scattered.record_buffer.append(gpa, Record{
                .previous = if (chain.* == none) null else chain.*,
                .key = if (i == 0) run.key.items else null,
                .field = field,
                .member = member,
            });
        }
    }
    return scattered;
}

pub fn deinit(scattered: *Scattered, gpa: Allocator) void {
    gpa.free(scattered.hashes);
    gpa.free(scattered.chains);
    scattered.record_buffer.deinit(gpa);
}

/// Call for each run, in order.
pub fn join(scattered: *Scattered, gpa: Allocator, run: *const Row, row: *Row) Row.Error!Verdict {
    const chain = scattered.chainOf(run) orelse return .single;
    if (chain.* == joined) return .taken;
    if (chain.* == apart) return .kept_apart;

    var previous: ?RecordBuffer.Position = chain.*;
    chain.* = apart;
    try row.reset(gpa, run.key.items, run.archive_index);
    while (previous) |*position| {
        const record = scattered.record_buffer.read(Record, position).?;
        if (record.key) |key| if (!std.mem.eql(u8, key, run.key.items)) return .clashes;
        if (row.has(record.field)) return .clashes;
        try row.add(gpa, record.field, &record.member);
        previous = record.previous;
    }
    std.mem.reverse(Members.Member, row.members.items);
    std.mem.reverse([]const u8, row.fields.items);
    chain.* = joined;
    return if (row.fields.items.len > run.fields.items.len) .merged else .single;
}

fn chainOf(scattered: *Scattered, run: *const Row) ?*RecordBuffer.Position {
    if (scattered.hashes.len == 0) return null;
    const found = std.sort.binarySearch(u64, scattered.hashes, hash(run.archive_index, run.key.items), struct {
        fn order(wanted: u64, item: u64) std.math.Order {
            return std.math.order(wanted, item);
        }
    }.order);
    return &scattered.chains[found orelse return null];
}

fn hash(archive_index: u64, key: []const u8) u64 {
    return std.hash.Wyhash.hash(archive_index, key);
}

/// This pass is made for many shards, so it looks at names alone. It may name a key whose runs
/// turn out to be one, and leaves a key whose runs are all adjacent to `Runs.repeats`.
fn repeatedHashes(gpa: Allocator, log: *const Log) Allocator.Error![]u64 {
    var hashes: std.ArrayList(u64) = .empty;
    defer hashes.deinit(gpa);
    if (log.key_order != .unknown) return &.{};
    try hashKeys(gpa, log, &hashes);

    const all = hashes.items;
    std.mem.sortUnstable(u64, all, {}, std.sort.asc(u64));
    var count: usize = 0;
    for (1..all.len) |i| {
        if (all[i] != all[i - 1] or (count > 0 and all[count - 1] == all[i])) continue;
        all[count] = all[i];
        count += 1;
    }
    return gpa.dupe(u64, all[0..count]);
}

/// Notes the hash of each stretch of one key.
fn hashKeys(gpa: Allocator, log: *const Log, hashes: *std.ArrayList(u64)) Allocator.Error!void {
    var cursor: Log.Cursor = .init(log);
    defer cursor.deinit(gpa);
    var key: std.ArrayList(u8) = .empty;
    defer key.deinit(gpa);
    var archive_index: u64 = 0;
    var follows_zeros = false;
    while (try cursor.next(gpa, log)) |entry| {
        const kind = entry.member.kind;
        if (follows_zeros and kind != .zeros) {
            archive_index += 1;
            key.items.len = 0;
        }
        follows_zeros = kind == .zeros;
        const parts = entry.parts() orelse continue;
        if (std.mem.eql(u8, parts.key, key.items)) continue;
        try hashes.append(gpa, hash(archive_index, parts.key));
        key.items.len = 0;
        try key.appendSlice(gpa, parts.key);
    }
}
