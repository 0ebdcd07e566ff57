//! Finds all members of one shard, with as many reads in flight as the worker grants it.
//!
//! Each header's place depends on the one before, which would cost a round trip for each member.
//! Where members are small the scan reads ahead. Where they are large it starts scouts further
//! on, and takes over a scout's findings only from an offset that the true chain has reached.
//! The scanner has no state, so from that offset the two cannot differ.

const std = @import("std");
const io = @import("io");
const tar = @import("tar");
const Context = @import("Context.zig");
const Scout = @import("Scout.zig");
const damage = @import("damage.zig");
const metadata = @import("metadata.zig");
const Scan = @This();

context: *Context,
file: io.File,
extractor: *metadata.Extractor,
/// Whether it reads every payload for its checksum. It then has one scout.
takes_checksums: bool,
/// Set when there is a result and no read is left in flight.
is_settled: bool = false,
/// The true chain. Its log is the scan's product.
head: *Scout,
scout_count: usize = 1,
read_count: usize = 0,
bytes_read: u64 = 0,
result: ?Result = null,
/// Backs the name in the result.
damaged_name: []const u8 = "",
name_buffer: tar.header.NameBuffer = undefined,
/// What this scan has added to the run's progress.
reported_offset: u64 = 0,

pub const Result = error{OutOfMemory}!union(enum) { ending: damage.Ending, errno: io.Errno };

/// Parked scouts cost no read, but each is visited whenever the worker is idle.
const scout_count_max = 1024;

/// The scan must not move afterwards. Its first read starts at the next `feed`.
pub fn init(scan: *Scan, context: *Context, file: io.File, extractor: *metadata.Extractor, takes_checksums: bool) !void {
    scan.* = .{ .context = context, .file = file, .extractor = extractor, .takes_checksums = takes_checksums, .head = undefined };
    if (file.direct) context.pages.prepareForDirectReads();
    scan.head = try scan.createScout(0, file.stat.bytes);
    const cost_bytes = &scan.head.profile.request_cost_bytes;
    if (file.remote) |remote| cost_bytes.* = @max(cost_bytes.*, remote.request_cost_bytes.load(.monotonic));
    scan.head.profile.reads_all = takes_checksums;
}

/// The largest read.
pub fn slabBytes(scan: *const Scan) u64 {
    return if (scan.file.remote == null) scan.context.tuning.slab_bytes else scan.context.tuning.slab_bytes_remote;
}

pub fn deinit(scan: *Scan) void {
    std.debug.assert(scan.read_count == 0);
    _ = scan.context.progress.partial_millionths.fetchSub(scan.millionths(scan.reported_offset), .monotonic);
    while (scan.head.next != null) scan.dropNext();
    scan.destroyScout(scan.head);
    scan.context.gpa.free(scan.damaged_name);
}

/// Gives a read to a scout that has none. Returns whether it did anything.
pub fn feed(scan: *Scan) bool {
    var next: ?*Scout = scan.head;
    while (next) |scout| : (next = scout.next) {
        if (scan.result != null) break;
        if (scout.state != .starved or !scout.readOn()) continue;
        scout.state = .reading;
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
    var widest: ?*Scout = null;
    var next: ?*Scout = scan.head;
    while (next) |scout| : (next = scout.next) {
        if (scout.state == .starved) return .unsated;
        if (scan.canSplit(scout)) {
            if (widest == null or unread(scout) > unread(widest.?)) widest = scout;
        } else if (scout.wantsReadAhead()) return if (scout.readOn()) .widened else .unsated;
    }
    const scout = widest orelse {
        const is_large = unread(scan.head) > 16 * scan.slabBytes();
        return if (is_large and !scan.head.profile.isSettled()) .unsated else .sated;
    };

    const offset = io.memory.pageFloor(scout.limit - unread(scout) / 2);
    const other = scan.createScout(offset, scout.limit) catch return .unsated;
    other.profile = scout.profile;
    other.profile.since_hop_bytes = 0;
    other.search_bytes_left = 8 * scout.profile.stride_bytes;
    other.next = scout.next;
    scout.next = other;
    scout.limit = offset;
    scan.scout_count += 1;
    return .widened;
}

pub fn heldBytes(scan: *const Scan) usize {
    return scan.head.log.record_buffer.heldBytes() + scan.head.log.checksums.items.len * @sizeOf(u32);
}

/// Ends the scan, unless it has ended already. It settles at the next `feed` or read.
pub fn end(scan: *Scan, result: Result) void {
    if (scan.result == null) scan.result = result;
}

/// `scout` is null if the read is no longer wanted.
pub fn onRead(scan: *Scan, scout: ?*Scout) void {
    if (scan.result == null and scout != null) scan.advance(scout.?) catch |err| scan.end(err);
    _ = scan.settle();
}

fn settle(scan: *Scan) bool {
    if (scan.result == null or scan.read_count > 0) return false;
    var next: ?*Scout = scan.head;
    while (next) |scout| : (next = scout.next) scout.slabs.deinit(scan);
    scan.is_settled = true;
    return true;
}

fn advance(scan: *Scan, scout: *Scout) error{OutOfMemory}!void {
    if (scout != scan.head) {
        // Whatever has stopped it, the true chain will meet it again if it is real.
        if (try scout.advance() == .waiting) return;
        scout.state = .parked;
        return scout.slabs.deinit(scan);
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

/// Gives the true chain, which is at its limit, what the scouts ahead have found, or else the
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

        while (try other.cursor.next(gpa, &other.log)) |entry| try head.log.append(gpa, entry.*);
        // The other scout goes on with the true log, as its reads are the ones still of use.
        std.mem.swap(tar.Log, &head.log, &other.log);
        scan.head = other;
        if (other.state == .parked) other.state = .starved;
        scan.scout_count -= 1;
        return scan.destroyScout(head);
    }
    head.limit = scan.file.stat.bytes;
}

fn judge(scan: *Scan, found: damage.Damage) error{OutOfMemory}!damage.Ending {
    scan.damaged_name = try scan.context.gpa.dupe(u8, found.name);
    var kept = found;
    kept.name = scan.damaged_name;
    return .after(&scan.head.log, kept, scan.file.stat.bytes);
}

fn canSplit(scan: *const Scan, scout: *const Scout) bool {
    const tuning = scan.context.tuning;
    const profile = &scout.profile;
    if (scout.state != .reading or scan.scout_count == scout_count_max or !profile.isSettled()) return false;
    if (scan.takes_checksums or (profile.isDense() and !tuning.splits_dense)) return false;
    // Searching through a huge member takes as long as many round trips.
    const strides_min = @max(tuning.stretch_strides_min, profile.stride_bytes / (512 * 1024));
    return unread(scout) / 2 >= @max(strides_min *| profile.stride_bytes, 2 * io.memory.page_bytes);
}

fn unread(scout: *const Scout) u64 {
    return scout.limit -| scout.slabs.end(scout.readOffset());
}

fn createScout(scan: *Scan, offset: u64, limit: u64) error{OutOfMemory}!*Scout {
    const scout = try scan.context.gpa.create(Scout);
    scout.* = .{ .scan = scan, .limit = limit, .log = scan.newLog(offset), .cursor = .{ .offset = offset } };
    return scout;
}

pub fn newLog(scan: *const Scan, offset: u64) tar.Log {
    return .{ .start_offset = offset, .end_offset = offset, .key_rule = scan.extractor.key_rule };
}

fn destroyScout(scan: *Scan, scout: *Scout) void {
    scout.deinit();
    scan.context.gpa.destroy(scout);
}

fn dropNext(scan: *Scan) void {
    const dropped = scan.head.next.?;
    scan.head.next = dropped.next;
    scan.scout_count -= 1;
    scan.destroyScout(dropped);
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
