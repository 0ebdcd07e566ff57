//! Everything that a scan has found, in archive order, at about 20 bytes a member.
//!
//! Entries are contiguous, so their offsets are implied, and a name is stored as its difference
//! from the one before.

const std = @import("std");
const Allocator = std.mem.Allocator;
const header = @import("header.zig");
const name = @import("name.zig");
const scanner = @import("scanner.zig");
const RecordBuffer = @import("RecordBuffer.zig");
const Log = @This();

/// Where the first entry starts.
start_offset: u64,
/// Where the next entry will start.
end_offset: u64,
key_rule: name.Rule = .@"first-dot",
hard_link_count: u64 = 0,
/// Of its files' `start_check`. Only a log that may yet join another needs them one by one.
payload_digest: u64 = 0,
/// The length of the zero blocks with which the log ends.
trailing_zero_bytes: u64 = 0,
record_buffer: RecordBuffer = .{},
/// Of each file's whole payload, in their order, if the caller has read those.
checksums: std.ArrayList(u32) = .empty,
/// Its capacity is at least the longest name's length.
last_name: std.ArrayList(u8) = .empty,
/// The length of the key in `last_name`, or 0 if it has none.
last_key_bytes: usize = 0,
/// While the members with keys are adjacent and in their order, no key can come back.
key_order: enum { none_yet, ascending, unknown } = .none_yet,

pub const Entry = struct {
    member: scanner.Member,
    check: u32,
    /// The same for the first block of a file's payload. A log from offset 0 gives it back as 0.
    start_check: u32 = 0,
    /// Set by the log, from `checksums`.
    checksum: ?u32 = null,
    /// What the caller took from a file's payload. It is carried through to the row.
    metadata: []const u8 = "",
    /// Set by the log: the length of the key of a file or hard link, or 0 if it belongs to no row.
    key_bytes: usize = 0,

    pub inline fn parts(entry: *const Entry) ?name.Parts {
        if (entry.key_bytes == 0) return null;
        return .{ .key = entry.member.name[0..entry.key_bytes], .field = entry.member.name[entry.key_bytes + 1 ..] };
    }
};

const Record = struct {
    /// The number of header blocks, above three bits of kind.
    shape: u64,
    size: u64,
    check: u32,
    start_check: u64,
    key_bytes: u64,
    shared_bytes: u64,
    name_rest: []const u8,
    /// A file's metadata or a link's target.
    extra: []const u8,
};

pub fn init(start_offset: u64) Log {
    return .{ .start_offset = start_offset, .end_offset = start_offset };
}

pub fn deinit(log: *Log, gpa: Allocator) void {
    log.record_buffer.deinit(gpa);
    log.checksums.deinit(gpa);
    log.last_name.deinit(gpa);
}

/// An end marker is two zero blocks. One alone, with more after it, is a header that was lost.
pub fn endsInLoneZeroBlock(log: *const Log) bool {
    return log.trailing_zero_bytes == header.block_bytes;
}

pub fn endsInMarker(log: *const Log) bool {
    return log.trailing_zero_bytes > header.block_bytes;
}

pub fn append(log: *Log, gpa: Allocator, entry: Entry) Allocator.Error!void {
    const member = entry.member;
    const shared_bytes = sharedBytes(log.last_name.items, member.name);
    const parts = if (member.kind == .file or member.kind == .hard_link) name.split(member.name, log.key_rule) else null;
    const key = if (parts) |known| known.key else "";
    if (log.last_name.capacity < member.name.len) try log.last_name.ensureTotalCapacity(gpa, member.name.len);
    _ = try log.record_buffer.append(gpa, Record{
        .shape = member.header_bytes / header.block_bytes << 3 | @backingInt(member.kind),
        .size = member.size,
        .check = entry.check,
        .start_check = if (log.start_offset == 0) 0 else entry.start_check,
        .key_bytes = key.len,
        .shared_bytes = shared_bytes,
        .name_rest = member.name[shared_bytes..],
        .extra = if (member.kind == .file) entry.metadata else member.link_target,
    });
    if (key.len > 0) log.noteOrder(key, shared_bytes);
    log.last_key_bytes = key.len;
    log.last_name.items.len = shared_bytes;
    log.last_name.appendSliceAssumeCapacity(member.name[shared_bytes..]);
    log.end_offset += member.extent();
    log.trailing_zero_bytes = if (member.kind == .zeros) log.trailing_zero_bytes + member.extent() else 0;
    if (member.kind == .file) log.payload_digest = std.hash.Wyhash.hash(log.payload_digest, std.mem.asBytes(&entry.start_check));
    log.hard_link_count += @intFromBool(member.kind == .hard_link);
}

fn sharedBytes(a: []const u8, b: []const u8) usize {
    const length = @min(a.len, b.len);
    var at: usize = 0;
    while (at + 8 <= length) : (at += 8) {
        const differences = std.mem.readInt(u64, a[at..][0..8], .little) ^ std.mem.readInt(u64, b[at..][0..8], .little);
        if (differences != 0) return at + @ctz(differences) / 8;
    }
    while (at < length and a[at] == b[at]) at += 1;
    return at;
}

fn noteOrder(log: *Log, key: []const u8, shared_bytes: usize) void {
    const last = log.last_name.items[0..log.last_key_bytes];
    const ascends = if (shared_bytes < @min(last.len, key.len)) last[shared_bytes] < key[shared_bytes] else last.len <= key.len;
    log.key_order = switch (log.key_order) {
        .none_yet => .ascending,
        .ascending => if (last.len > 0 and ascends) .ascending else .unknown,
        .unknown => .unknown,
    };
}

/// Walks a log, which may grow meanwhile.
pub const Cursor = struct {
    /// Where the entry that `next` will give starts in the shard.
    offset: u64,
    position: RecordBuffer.Position = 0,
    file_count: usize = 0,
    name: std.ArrayList(u8) = .empty,
    entry: Entry = undefined,

    pub fn init(log: *const Log) Cursor {
        return .{ .offset = log.start_offset };
    }

    pub fn deinit(cursor: *Cursor, gpa: Allocator) void {
        cursor.name.deinit(gpa);
    }

    /// The entry holds until the next call. It is filled in place, since a copy of what has just
    /// been written stalls the CPU.
    pub inline fn next(cursor: *Cursor, gpa: Allocator, log: *const Log) Allocator.Error!?*const Entry {
        const record = log.record_buffer.read(Record, &cursor.position) orelse return null;
        cursor.name.items.len = record.shared_bytes;
        if (cursor.name.capacity < log.last_name.capacity) try cursor.name.ensureTotalCapacityPrecise(gpa, log.last_name.capacity);
        cursor.name.appendSliceAssumeCapacity(record.name_rest);
        const kind: scanner.Kind = @fromBackingInt(@intCast(record.shape & 7));
        cursor.entry = .{
            .member = .{
                .kind = kind,
                .name = cursor.name.items,
                .link_target = if (kind == .file) "" else record.extra,
                .header_bytes = @intCast((record.shape >> 3) * header.block_bytes),
                .size = record.size,
            },
            .check = record.check,
            .start_check = @intCast(record.start_check),
            .checksum = if (cursor.file_count < log.checksums.items.len) log.checksums.items[cursor.file_count] else null,
            .metadata = if (kind == .file) record.extra else "",
            .key_bytes = record.key_bytes,
        };
        cursor.offset += cursor.entry.member.extent();
        cursor.file_count += @intFromBool(kind == .file);
        return &cursor.entry;
    }
};
