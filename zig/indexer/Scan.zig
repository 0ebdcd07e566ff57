//! Finds all members of one shard, with as many reads in flight as the worker grants it.
//!
//! Each header's place depends on the one before, which would cost a round trip for each member.
//! Where members are small the scan reads ahead. Where they are large it starts segments further
//! on, and takes over a segment's findings only from an offset that the true chain has reached.
//! The scanner has no state, so from that offset the two cannot differ.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const Context = @import("Context.zig");
const Segment = @import("Segment.zig");
const damage = @import("damage.zig");
const metadata = @import("metadata.zig");
const Scan = @This();

context: *Context,
file: io.File,
extractor: *metadata.Extractor,
/// Whether it reads every payload for its checksum. It then has one segment.
takes_checksums: bool,
/// Set when there is a result and no read is left in flight.
is_settled: bool = false,
/// The true chain. Its log is the scan's product.
head: *Segment,
segment_count: usize = 1,
read_count: usize = 0,
bytes_read: u64 = 0,
result: ?Result = null,
/// Backs the name in the result.
damaged_name: []const u8 = "",
name_buffer: tar.header.NameBuffer = undefined,
/// What this scan has added to the run's progress.
reported_offset: u64 = 0,

pub const Result = error{OutOfMemory}!union(enum) { ending: damage.Ending, errno: io.Errno };

/// Parked segments cost no read, but each is visited whenever the worker is idle.
const segment_count_max = 1024;

/// tar pads its archive to a record of this size, and POSIX lets the padding hold anything.
const record_bytes = 20 * tar.block_bytes;

/// The scan must not move afterwards. Its first read starts at the next `feed`.
pub fn init(scan: *Scan, context: *Context, file: io.File, extractor: *metadata.Extractor, takes_checksums: bool) !void {
    scan.* = .{ .context = context, .file = file, .extractor = extractor, .takes_checksums = takes_checksums, .head = undefined };
    if (file.direct) context.pages.prepareForDirectReads();
    scan.head = try scan.createSegment(0, file.stat.bytes);
    const cost_bytes = &scan.head.profile.request_cost_bytes;
    if (file.remote) |remote| cost_bytes.* = @max(cost_bytes.*, remote.request_cost_bytes.load(.monotonic));
    scan.head.profile.reads_all = takes_checksums;
}

/// The largest read.
pub fn windowBytes(scan: *const Scan) u64 {
    return if (scan.file.remote == null) scan.context.tuning.window_bytes else scan.context.tuning.window_bytes_remote;
}

pub fn deinit(scan: *Scan) void {
    std.debug.assert(scan.read_count == 0);
    _ = scan.context.progress.partial_millionths.fetchSub(scan.millionths(scan.reported_offset), .monotonic);
    while (scan.head.next != null) scan.dropNext();
    scan.destroySegment(scan.head);
    scan.context.gpa.free(scan.damaged_name);
}

/// Gives a read to a segment that has none. Returns whether it did anything.
pub fn feed(scan: *Scan) bool {
    var next: ?*Segment = scan.head;
    while (next) |segment| : (next = segment.next) {
        if (scan.result != null) break;
        if (segment.state != .starved or !segment.readOn()) continue;
        segment.state = .reading;
        return true;
    }
    return scan.settle();
}

pub const Appetite = enum {
    /// It has started a further read.
    widened,
    /// It will want more soon, so no other shard should start.
    unsated,
    sated,
};

/// Starts one more read than the scan strictly needs, if that would speed it up.
pub fn widen(scan: *Scan) Appetite {
    if (scan.result != null) return .sated;
    var widest: ?*Segment = null;
    var next: ?*Segment = scan.head;
    while (next) |segment| : (next = segment.next) {
        if (segment.state == .starved) return .unsated;
        if (scan.canSplit(segment)) {
            if (widest == null or unread(segment) > unread(widest.?)) widest = segment;
        } else if (segment.wantsReadAhead()) return if (segment.readOn()) .widened else .unsated;
    }
    const segment = widest orelse {
        const is_large = unread(scan.head) > 16 * scan.windowBytes();
        return if (is_large and !scan.head.profile.isSettled()) .unsated else .sated;
    };

    const offset = io.memory.pageFloor(segment.limit - unread(segment) / 2);
    const other = scan.createSegment(offset, segment.limit) catch return .unsated;
    other.profile = segment.profile;
    other.profile.since_hop_bytes = 0;
    other.search_bytes_left = 8 * segment.profile.stride_bytes;
    other.next = segment.next;
    segment.next = other;
    segment.limit = offset;
    scan.segment_count += 1;
    return .widened;
}

pub fn heldBytes(scan: *const Scan) usize {
    return scan.head.log.record_buffer.heldBytes() + scan.head.log.checksums.items.len * @sizeOf(u32);
}

/// Ends the scan, unless it has ended already. It settles at the next `feed` or read.
pub fn end(scan: *Scan, result: Result) void {
    if (scan.result == null) scan.result = result;
}

/// `segment` is null if the read is no longer wanted.
pub fn onRead(scan: *Scan, segment: ?*Segment) void {
    if (scan.result == null and segment != null) scan.advance(segment.?) catch |err| scan.end(err);
    _ = scan.settle();
}

fn settle(scan: *Scan) bool {
    if (scan.result == null or scan.read_count > 0) return false;
    var next: ?*Segment = scan.head;
    while (next) |segment| : (next = segment.next) segment.windows.deinit(scan);
    scan.is_settled = true;
    return true;
}

fn advance(scan: *Scan, segment: *Segment) error{OutOfMemory}!void {
    if (segment != scan.head) {
        // Whatever has stopped it, the true chain will meet it again if it is real.
        if (try segment.advance() == .waiting) return;
        segment.state = .parked;
        return segment.windows.deinit(scan);
    }
    defer scan.reportProgress();
    while (true) switch (try scan.head.advance()) {
        .waiting => return,
        .errno => |errno| return scan.end(.{ .errno = errno }),
        .damaged => |found| return scan.end(.{ .ending = try scan.judge(found) }),
        .at_limit => {
            if (scan.head.position() == scan.file.stat.bytes) return scan.end(.{ .ending = .clean });
            try scan.rejoin();
        },
    };
}

/// Gives the true chain, which is at its limit, what the segments ahead have found, or else the
/// next offset at which it could meet one.
fn rejoin(scan: *Scan) error{OutOfMemory}!void {
    const gpa = scan.context.gpa;
    const head = scan.head;
    // What follows a zero block is judged by the chain that has seen the block.
    head.limit = head.position() + 1;
    if (head.log.endsInLoneZeroBlock()) return;
    while (head.next) |other| : (scan.dropNext()) {
        while (other.cursor.offset < head.position()) _ = try other.cursor.next(gpa, &other.log) orelse break;
        if (other.cursor.offset < head.position()) continue;
        head.limit = other.cursor.offset;
        if (head.limit > head.position()) return;

        while (try other.cursor.next(gpa, &other.log)) |entry| try head.log.append(gpa, entry);
        // The other segment goes on with the true log, as its reads are the ones still of use.
        std.mem.swap(tar.Log, &head.log, &other.log);
        scan.head = other;
        if (other.state == .parked) other.state = .starved;
        scan.segment_count -= 1;
        return scan.destroySegment(head);
    }
    head.limit = scan.file.stat.bytes;
}

fn judge(scan: *Scan, found: damage.Damage) error{OutOfMemory}!damage.Ending {
    const is_stray = switch (found.cause) {
        .flaw => |flaw| flaw == .bad_checksum and found.offset == found.member_offset,
        .cut_headers => scan.file.stat.bytes - found.member_offset < tar.block_bytes,
        .cut_payload => false,
    };
    const is_in_padding = scan.file.stat.bytes - found.member_offset <= record_bytes - 2 * tar.block_bytes;
    if (is_stray and is_in_padding and scan.head.log.endsInMarker()) return .{ .trailing = found.member_offset };
    scan.damaged_name = try scan.context.gpa.dupe(u8, found.name);
    var kept = found;
    kept.name = scan.damaged_name;
    return .{ .damaged = kept };
}

fn canSplit(scan: *const Scan, segment: *const Segment) bool {
    const tuning = scan.context.tuning;
    const profile = &segment.profile;
    if (segment.state != .reading or scan.segment_count == segment_count_max or !profile.isSettled()) return false;
    if (scan.takes_checksums or (profile.isDense() and !tuning.splits_dense)) return false;
    // Searching through a huge member takes as long as many round trips.
    const strides_min = @max(tuning.segment_strides_min, profile.stride_bytes / (512 * 1024));
    return unread(segment) / 2 >= @max(strides_min *| profile.stride_bytes, 2 * io.memory.page_bytes);
}

fn unread(segment: *const Segment) u64 {
    return segment.limit -| segment.windows.end(segment.readOffset());
}

fn createSegment(scan: *Scan, offset: u64, limit: u64) error{OutOfMemory}!*Segment {
    const segment = try scan.context.gpa.create(Segment);
    segment.* = .{ .scan = scan, .limit = limit, .log = scan.newLog(offset), .cursor = .{ .offset = offset } };
    return segment;
}

pub fn newLog(scan: *const Scan, offset: u64) tar.Log {
    return .{ .start_offset = offset, .end_offset = offset, .key_rule = scan.extractor.key_rule };
}

fn destroySegment(scan: *Scan, segment: *Segment) void {
    segment.deinit();
    scan.context.gpa.destroy(segment);
}

fn dropNext(scan: *Scan) void {
    const dropped = scan.head.next.?;
    scan.head.next = dropped.next;
    scan.segment_count -= 1;
    scan.destroySegment(dropped);
}

fn reportProgress(scan: *Scan) void {
    const offset = scan.head.position();
    const progress = scan.context.progress;
    _ = progress.covered_bytes.fetchAdd(offset - scan.reported_offset, .monotonic);
    _ = progress.partial_millionths.fetchAdd(scan.millionths(offset) - scan.millionths(scan.reported_offset), .monotonic);
    scan.reported_offset = offset;
}

fn millionths(scan: *const Scan, offset: u64) u64 {
    return @intCast(@as(u128, offset) * 1_000_000 / scan.file.stat.bytes);
}
