//! Follows the chain of headers through one stretch of a shard.
//!
//! A scan's first scout is on the true chain. The others started at arbitrary offsets and have
//! merely found something that looks like a header; nothing that they log counts until the true
//! chain lands on it.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Profile = @import("Profile.zig");
const Scan = @import("Scan.zig");
const Slabs = @import("Slabs.zig");
const damage = @import("damage.zig");
const Scout = @This();

scan: *Scan,
/// The scout further on.
next: ?*Scout = null,
/// It leaves the members that start here or later to others.
limit: u64,
log: tar.Log,
/// How far the true chain has come through `log`.
cursor: tar.Log.Cursor,
slabs: Slabs = .{},
profile: Profile = .{},
/// The rest of the payload that was logged last, while its checksum is being taken.
unsummed: struct { offset: u64 = 0, bytes: u64 = 0 } = .{},
/// How much further it may look for a header.
search_bytes_left: u64 = 0,
state: enum {
    /// A read is on its way.
    reading,
    /// It needs a read for which there was no memory.
    starved,
    /// It has done what it can until the true chain arrives.
    parked,
} = .starved,

/// A guess is not worth holding more than this of one member.
const speculative_bytes_max = 256 * 1024;

pub const Stop = union(enum) { waiting, at_limit, damaged: damage.Damage, errno: io.Errno };

pub fn position(scout: *const Scout) u64 {
    return scout.log.end_offset;
}

/// The first byte that it still needs.
pub fn readOffset(scout: *const Scout) u64 {
    return if (scout.unsummed.bytes > 0) scout.unsummed.offset else scout.position();
}

pub fn deinit(scout: *Scout) void {
    const gpa = scout.scan.context.gpa;
    scout.slabs.deinit(scout.scan);
    scout.cursor.deinit(gpa);
    scout.log.deinit(gpa);
}

/// Logs members for as long as their bytes are at hand. A damage's name holds until the scout
/// is next used.
pub fn advance(scout: *Scout) error{OutOfMemory}!Stop {
    const scan = scout.scan;
    const gpa = scan.context.gpa;
    const file_bytes = scan.file.stat.bytes;
    const is_true = scout == scan.head;
    while (scout.readOffset() < scout.limit) {
        const offset = scout.readOffset();
        const bytes = switch (try scout.slabs.view(scan, offset)) {
            .bytes => |bytes| bytes,
            .errno => |errno| return .{ .errno = errno },
            .in_flight => return .waiting,
            .absent => {
                scout.state = if (scout.readOn()) .reading else .starved;
                return .waiting;
            },
        };
        if (scout.unsummed.bytes > 0) {
            scout.sum(bytes);
            continue;
        }

        var needed_bytes: u64 = undefined;
        switch (tar.scanner.scan(bytes, &scan.name_buffer)) {
            .need => |count| needed_bytes = count,
            .flawed => |found| {
                if (is_true) return scout.damaged(offset + found.offset, .{ .flaw = found.flaw }, bytes);
                if (!scout.searchOn(tar.block_bytes)) return .at_limit;
                continue;
            },
            .member => |*member| {
                if (member.kind != .zeros and scout.log.endsInLoneZeroBlock()) return .{ .damaged = .ofLostHeader(offset) };
                // Zeros in a payload are as plausible as an end marker, and far more common.
                const is_implausible = member.kind == .zeros and scout.isSearching();
                const is_cut = member.extent() > file_bytes - offset;
                if (!is_true and (is_implausible or is_cut)) {
                    if (!scout.searchOn(if (is_cut) tar.block_bytes else member.extent())) return .at_limit;
                    continue;
                }
                if (is_cut) return .{ .damaged = .{
                    .member_offset = offset,
                    .offset = file_bytes,
                    .cause = .{ .cut_payload = member.size },
                    .name = member.name,
                } };

                const rule = scan.extractor.ruleFor(member, offset);
                const is_read = member.kind == .zeros or (rule != null and member.size <= utix.Rules.json_bytes_max);
                const start_bytes: u64 = if (member.kind == .file) @min(member.size, tar.block_bytes) else 0;
                needed_bytes = member.header_bytes + if (is_read) member.size else start_bytes;
                if (needed_bytes <= bytes.len) {
                    tar.scanner.prefetch(bytes, member);
                    const payload = if (is_read) bytes[member.header_bytes..needed_bytes] else null;
                    try scout.log.append(gpa, .{
                        .member = member.*,
                        .check = tar.scanner.check(bytes[0..member.header_bytes]),
                        .start_check = tar.scanner.check(bytes[member.header_bytes..][0..start_bytes]),
                        .metadata = if (rule) |present| try scan.extractor.extract(gpa, present, payload) else "",
                    });
                    if (scan.takes_checksums and member.kind == .file) {
                        try scout.log.checksums.append(gpa, 0);
                        scout.unsummed = .{ .offset = offset + member.header_bytes, .bytes = member.size };
                        scout.sum(bytes[member.header_bytes..]);
                    }
                    scout.profile.observe(needed_bytes, member.extent());
                    scout.slabs.endMember();
                    continue;
                }
            },
        }
        if (needed_bytes > file_bytes - offset) {
            // The last block's name decides which rows are salvaged, so it must be seen however the shard is read.
            needed_bytes = file_bytes - offset;
            if (bytes.len >= needed_bytes) return scout.damaged(file_bytes, .cut_headers, bytes);
        }
        if (!is_true and needed_bytes > speculative_bytes_max) return .at_limit;
        try scout.slabs.require(gpa, bytes, needed_bytes);
    }
    return .at_limit;
}

/// `bytes` start where `unsummed` does.
fn sum(scout: *Scout, bytes: []const u8) void {
    const own = bytes[0..@min(bytes.len, scout.unsummed.bytes)];
    const checksum = scout.log.checksums.lastPtr().?;
    checksum.* = io.crc32.of(own, checksum.*);
    scout.unsummed.offset += own.len;
    scout.unsummed.bytes -= own.len;
}

/// Starts the read that follows those it has. False if there is no memory for it now.
pub fn readOn(scout: *Scout) bool {
    const slab_bytes = scout.scan.slabBytes();
    const wanted_bytes = if (scout.isSearching())
        scout.profile.stride_bytes / 2
    else if (scout.profile.isDense())
        slab_bytes
    else
        scout.profile.hopBytes();
    return scout.slabs.extend(scout, wanted_bytes);
}

/// Whether to read further slabs before the first is parsed.
pub fn wantsReadAhead(scout: *const Scout) bool {
    return scout.state == .reading and scout.profile.isDense() and !scout.isSearching() and
        scout.slabs.end(scout.readOffset()) < scout.limit;
}

fn isSearching(scout: *const Scout) bool {
    return scout != scout.scan.head and scout.log.start_offset == scout.log.end_offset;
}

/// Forgets a chain that has led nowhere, and looks for another. False if it should give up.
fn searchOn(scout: *Scout, skipped_bytes: u64) bool {
    const gpa = scout.scan.context.gpa;
    const offset = scout.position() + skipped_bytes;
    if (!scout.isSearching()) {
        scout.log.deinit(gpa);
        scout.cursor.deinit(gpa);
    }
    scout.log = scout.scan.newLog(offset);
    scout.cursor = .init(&scout.log);
    scout.slabs.endMember();
    scout.search_bytes_left -|= skipped_bytes;
    return scout.search_bytes_left > 0;
}

fn damaged(scout: *const Scout, offset: u64, cause: damage.Damage.Cause, bytes: []const u8) Stop {
    // The name field of the header at fault, or of the last one before the cut.
    const block_offset = @min(offset - scout.position(), bytes.len) / tar.block_bytes * tar.block_bytes;
    const block = bytes[block_offset..];
    return .{ .damaged = .{
        .member_offset = scout.position(),
        .offset = offset,
        .cause = cause,
        .name = if (block.len >= 100) std.mem.sliceTo(block[0..100], 0) else "",
    } };
}
