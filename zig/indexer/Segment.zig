//! Follows the chain of headers through one stretch of a shard.
//!
//! A scan's first segment is on the true chain. The others started at arbitrary offsets and have
//! merely found something that looks like a header; nothing that they log counts until the true
//! chain lands on it.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Profile = @import("Profile.zig");
const Scan = @import("Scan.zig");
const Windows = @import("Windows.zig");
const damage = @import("damage.zig");
const Segment = @This();

scan: *Scan,
/// The segment further on.
next: ?*Segment = null,
/// It leaves the members that start here or later to others.
limit: u64,
log: tar.Log,
/// How far the true chain has come through `log`.
cursor: tar.Log.Cursor,
windows: Windows = .{},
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

pub fn position(segment: *const Segment) u64 {
    return segment.log.end_offset;
}

/// The first byte that it still needs.
pub fn readOffset(segment: *const Segment) u64 {
    return if (segment.unsummed.bytes > 0) segment.unsummed.offset else segment.position();
}

pub fn deinit(segment: *Segment) void {
    const gpa = segment.scan.context.gpa;
    segment.windows.deinit(segment.scan);
    segment.cursor.deinit(gpa);
    segment.log.deinit(gpa);
}

/// Logs members for as long as their bytes are at hand. A damage's name holds until the segment
/// is next used.
pub fn advance(segment: *Segment) error{OutOfMemory}!Stop {
    const scan = segment.scan;
    const gpa = scan.context.gpa;
    const file_bytes = scan.file.stat.bytes;
    const is_true = segment == scan.head;
    while (segment.readOffset() < segment.limit) {
        const offset = segment.readOffset();
        const bytes = switch (try segment.windows.view(scan, offset)) {
            .bytes => |bytes| bytes,
            .errno => |errno| return .{ .errno = errno },
            .in_flight => return .waiting,
            .absent => {
                segment.state = if (segment.readOn()) .reading else .starved;
                return .waiting;
            },
        };
        if (segment.unsummed.bytes > 0) {
            segment.sum(bytes);
            continue;
        }

        var needed_bytes: u64 = undefined;
        switch (tar.scanner.scan(bytes, &scan.name_buffer)) {
            .need => |count| needed_bytes = count,
            .flawed => |found| {
                if (is_true) return segment.damaged(offset + found.offset, .{ .flaw = found.flaw }, bytes);
                if (!segment.searchOn(tar.block_bytes)) return .at_limit;
                continue;
            },
            .member => |*member| {
                if (member.kind != .zeros and segment.log.endsInLoneZeroBlock()) {
                    const lost = offset - tar.block_bytes;
                    return .{ .damaged = .{ .member_offset = lost, .offset = lost, .cause = .{ .flaw = .lone_zero_block }, .name = "" } };
                }
                // Zeros in a payload are as plausible as an end marker, and far more common.
                const is_implausible = member.kind == .zeros and segment.isSearching();
                const is_cut = member.extent() > file_bytes - offset;
                if (!is_true and (is_implausible or is_cut)) {
                    if (!segment.searchOn(if (is_cut) tar.block_bytes else member.extent())) return .at_limit;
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
                    try segment.log.append(gpa, .{
                        .member = member.*,
                        .check = tar.scanner.check(bytes[0..member.header_bytes]),
                        .start_check = tar.scanner.check(bytes[member.header_bytes..][0..start_bytes]),
                        .metadata = if (rule) |present| try scan.extractor.extract(gpa, present, payload) else "",
                    });
                    if (scan.takes_checksums and member.kind == .file) {
                        try segment.log.checksums.append(gpa, 0);
                        segment.unsummed = .{ .offset = offset + member.header_bytes, .bytes = member.size };
                        segment.sum(bytes[member.header_bytes..]);
                    }
                    segment.profile.observe(needed_bytes, member.extent());
                    segment.windows.endMember();
                    continue;
                }
            },
        }
        if (needed_bytes > file_bytes - offset) {
            // The last block's name decides which rows are salvaged, so it must be seen however the shard is read.
            needed_bytes = file_bytes - offset;
            if (bytes.len >= needed_bytes) return segment.damaged(file_bytes, .cut_headers, bytes);
        }
        if (!is_true and needed_bytes > speculative_bytes_max) return .at_limit;
        try segment.windows.require(gpa, bytes, needed_bytes);
    }
    return .at_limit;
}

/// `bytes` start where `unsummed` does.
fn sum(segment: *Segment, bytes: []const u8) void {
    const own = bytes[0..@min(bytes.len, segment.unsummed.bytes)];
    const checksum = segment.log.checksums.lastPtr().?;
    checksum.* = io.crc32.of(own, checksum.*);
    segment.unsummed.offset += own.len;
    segment.unsummed.bytes -= own.len;
}

/// Starts the read that follows those it has. False if there is no memory for it now.
pub fn readOn(segment: *Segment) bool {
    const window_bytes = segment.scan.windowBytes();
    const wanted_bytes = if (segment.isSearching())
        segment.profile.stride_bytes / 2
    else if (segment.profile.isDense())
        window_bytes
    else
        segment.profile.hopBytes();
    return segment.windows.extend(segment, wanted_bytes);
}

/// Whether to read further windows before the first is parsed.
pub fn wantsReadAhead(segment: *const Segment) bool {
    return segment.state == .reading and segment.profile.isDense() and !segment.isSearching() and
        segment.windows.end(segment.readOffset()) < segment.limit;
}

fn isSearching(segment: *const Segment) bool {
    return segment != segment.scan.head and segment.log.start_offset == segment.log.end_offset;
}

/// Forgets a chain that has led nowhere, and looks for another. False if it should give up.
fn searchOn(segment: *Segment, skipped_bytes: u64) bool {
    const gpa = segment.scan.context.gpa;
    const offset = segment.position() + skipped_bytes;
    if (!segment.isSearching()) {
        segment.log.deinit(gpa);
        segment.cursor.deinit(gpa);
    }
    segment.log = segment.scan.newLog(offset);
    segment.cursor = .init(&segment.log);
    segment.windows.endMember();
    segment.search_bytes_left -|= skipped_bytes;
    return segment.search_bytes_left > 0;
}

fn damaged(segment: *const Segment, offset: u64, cause: damage.Damage.Cause, bytes: []const u8) Stop {
    // The name field of the header at fault, or of the last one before the cut.
    const block_offset = @min(offset - segment.position(), bytes.len) / tar.block_bytes * tar.block_bytes;
    const block = bytes[block_offset..];
    return .{ .damaged = .{
        .member_offset = segment.position(),
        .offset = offset,
        .cause = cause,
        .name = if (block.len >= 100) std.mem.sliceTo(block[0..100], 0) else "",
    } };
}
