//! What the threads of a loader share: the batches in order, and the byte budget.
//!
//! Every field is guarded by `mutex`, and every function expects it to be held.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Buffers = @import("Buffers.zig");
const Source = @import("catalog").Source;
const Pipeline = @This();

gpa: Allocator,
budget_bytes: u64,
mutex: io.sync.Mutex = .{},
/// The consumer waits on this for the first batch, and a script on `has_room`.
has_batch: io.sync.Condition = .{},
has_room: io.sync.Condition = .{},
fetchers: [fetcher_count_max]Seat = @splat(.{}),

/// Row numbers that are yet to be resolved.
requests: std.Deque(Request) = .empty,
/// One for each of those requests, or of later ones, whose source is sliced.
slices: std.Deque(Slice) = .empty,
/// Whether the resolver has taken requests that it has not yet put in a batch.
has_unresolved: bool = false,
/// The batch that a script is filling.
open: ?*Batch = null,
/// Filled, and not yet taken by the consumer.
batches: io.Queue(Batch) = .{},
/// The first of them that no fetcher has claimed, and the size of those from there on.
unclaimed: ?*Batch = null,
unclaimed_bytes: u64 = 0,
/// The charge of the batches that have been claimed and not yet released.
charged_bytes: u64 = 0,
/// A bit for each of the latest batches, set if it had to wait for storage.
waits: u16 = std.math.maxInt(u16),
/// Whether a file has been read past the page cache, in whole pages.
has_direct_files: bool = false,
spare: io.Queue(Batch) = .{},
buffers: Buffers = .{},
stats: Stats = .{},

/// The consumer has waited for a while, so a script should not wait to fill its batch.
is_hungry: bool = false,
/// The script has ended.
is_complete: bool = false,
is_stopped: bool = false,
/// Memory ran out where there was no row to blame.
is_broken: bool = false,

pub const fetcher_count_max = 4;

/// Small enough to stay in a CPU's cache, large enough to make handing it over free.
const batch_bytes_usual = 512 * 1024;

/// A disk spends time on each physical stretch that it fills, so such a batch gets a huge page.
const batch_bytes_direct = io.memory.huge_page_bytes / 4 * 3;

/// A store serves reads of this size at nearly its full speed.
const batch_bytes_remote = 8 << 20;

/// Reading further ahead of cached data only pushes it out of the CPU's caches before its use.
const cached_bytes_max = 4 << 20;

pub const Request = packed struct(u64) {
    row_number: u61,
    /// The next row should be read together with this one, however large the batch gets.
    is_held: bool = false,
    /// A sample may have several parts, each a row of the catalog. This one does not name it.
    is_joined: bool = false,
    /// The next request is another part of the same sample. It gives the fields that are still missing.
    continues: bool = false,
};

pub const Slice = @import("Slices.zig").Slice;

/// `ultar_stats` in ultar.h.
pub const Stats = extern struct { cost: io.Request.Cost = .{}, used_bytes: u64 = 0, index_request_count: u64 = 0, wanted_ahead_count: u64 = 0 };

pub const Seat = struct {
    /// Set while the fetcher sleeps and would take more work.
    sleeper: ?*const io.Loop = null,
    /// Files that it should close.
    retired: std.ArrayList(*const Source) = .empty,
    is_taken: bool = false,
};

/// No fetcher may be left.
pub fn clear(pipeline: *Pipeline) void {
    const gpa = pipeline.gpa;
    if (pipeline.open) |batch| pipeline.batches.push(batch);
    while (pipeline.batches.pop() orelse pipeline.spare.pop()) |batch| pipeline.destroy(batch);
    pipeline.open = null;
    pipeline.unclaimed = null;
    pipeline.buffers.deinit(gpa);
    pipeline.buffers = .{};
    pipeline.requests.deinit(gpa);
    pipeline.requests = .empty;
    pipeline.slices.deinit(gpa);
    pipeline.slices = .empty;
    for (&pipeline.fetchers) |*seat| {
        seat.retired.deinit(gpa);
        seat.* = .{};
    }
}

pub fn destroy(pipeline: *Pipeline, batch: *Batch) void {
    if (batch.buffer.len > 0) io.memory.unmap(batch.buffer);
    batch.deinit(pipeline.gpa);
    pipeline.gpa.destroy(batch);
}

pub fn newBatch(pipeline: *Pipeline) Allocator.Error!*Batch {
    if (pipeline.spare.pop()) |batch| return batch;
    const batch = try pipeline.gpa.create(Batch);
    batch.* = .{};
    return batch;
}

/// Needs no lock. A held batch takes at most half the budget, so that the next can be read meanwhile.
pub fn isFull(pipeline: *const Pipeline, batch: *const Batch, is_held: bool) bool {
    const budget_bytes = pipeline.budget_bytes;
    if (is_held) return batch.bytes() >= budget_bytes / 2;
    if (batch.unpacking.is_within_unit) return batch.bytes() >= budget_bytes / 8;
    if (pipeline.isCached()) return batch.bytes() >= @min(batch_bytes_usual, budget_bytes / 8);
    if (batch.remote == null) return batch.bytes() >= @min(@as(u64, if (pipeline.readsDirectly()) batch_bytes_direct else batch_bytes_usual), budget_bytes / 8);
    // The more rows are planned together, the more of them share a request.
    const is_limited = batch.remote.?.request_cost_bytes.load(.monotonic) > 0;
    return batch.bytes() >= if (is_limited) budget_bytes / 4 else @min(batch_bytes_remote, budget_bytes / 8);
}

/// Whether more batches should be filled now. A script has to be woken, so it fills more at a time.
pub fn hasRoom(pipeline: *const Pipeline, filler: enum { resolver, script }) bool {
    const room_bytes = @as(u64, if (filler == .script) 16 else 4) * batch_bytes_usual;
    return pipeline.unclaimed == null or pipeline.unclaimed_bytes < @min(room_bytes, pipeline.budget_bytes / 8);
}

pub fn add(pipeline: *Pipeline, batch: *Batch) void {
    pipeline.batches.push(batch);
    pipeline.unclaimed = pipeline.unclaimed orelse batch;
    pipeline.unclaimed_bytes +|= batch.bytes();
    pipeline.is_hungry = false;
    if (pipeline.canClaim(1)) pipeline.wakeOne();
}

pub fn sealOpen(pipeline: *Pipeline) void {
    pipeline.add(pipeline.open orelse return);
    pipeline.open = null;
}

/// The next batch to read, if the budget has room for it. One batch always fits.
pub fn claim(pipeline: *Pipeline) ?*Batch {
    if (!pipeline.canClaim(1)) return null;
    const batch = pipeline.unclaimed.?;
    pipeline.unclaimed = batch.next;
    pipeline.unclaimed_bytes = if (batch.next == null) 0 else pipeline.unclaimed_bytes -| batch.bytes();
    batch.charged_bytes = @min(batch.bytes(), pipeline.budget_bytes);
    pipeline.charged_bytes += batch.charged_bytes;
    if (pipeline.unclaimed_bytes <= 2 * batch_bytes_usual) {
        if (pipeline.has_unresolved or pipeline.requests.len > 0) pipeline.wake(0);
    }
    if (pipeline.unclaimed_bytes <= 4 * batch_bytes_usual) pipeline.has_room.signal();
    if (pipeline.canClaim(1)) pipeline.wakeOne();
    return batch;
}

pub fn giveBuffer(pipeline: *Pipeline, batch: *Batch, bytes: u64) Allocator.Error!void {
    if (bytes > 0) batch.buffer = try pipeline.buffers.take(bytes, if (pipeline.readsDirectly() and bytes >= batch_bytes_direct / 2) .huge else .any);
    pipeline.charged_bytes -= batch.charged_bytes;
    batch.charged_bytes = batch.buffer.len + batch.ownBytes() + batch.unpacking.bytes + batch.reads.capacity * @sizeOf(Batch.Read);
    pipeline.charged_bytes += batch.charged_bytes;
    pipeline.buffers.trim(pipeline.budget_bytes -| pipeline.charged_bytes);
}

/// A large batch that has not had to wait counts for as many usual ones.
pub fn noteSpeed(pipeline: *Pipeline, batch: *const Batch, was_cached: bool) void {
    const count = if (was_cached) @max(1, batch.range_bytes / batch_bytes_usual) else 1;
    @atomicStore(u16, &pipeline.waits, std.math.shl(u16, pipeline.waits, count) | @intFromBool(!was_cached), .monotonic);
}

/// Needs no lock.
pub fn noteDirectFile(pipeline: *Pipeline) void {
    @atomicStore(bool, &pipeline.has_direct_files, true, .monotonic);
}

/// Needs no lock.
pub fn readsDirectly(pipeline: *const Pipeline) bool {
    return @atomicLoad(bool, &pipeline.has_direct_files, .monotonic) and !pipeline.isCached();
}

/// Needs no lock. A few waits are allowed for, as opening a file is one.
pub fn isCached(pipeline: *const Pipeline) bool {
    return @popCount(@atomicLoad(u16, &pipeline.waits, .monotonic)) <= 2;
}

/// A direct read cannot use them. And many destinations at once would be fresh pages, which cost more
/// than a copy.
pub fn suitsDestinations(pipeline: *const Pipeline, batch: *const Batch) bool {
    return pipeline.isCached() and (batch.bytes() <= cached_bytes_max or batch.rows.items.len == 1);
}

pub fn markReady(pipeline: *Pipeline, batch: *Batch) void {
    batch.is_ready = true;
    if (batch == pipeline.batches.head) pipeline.has_batch.signal();
}

pub fn takeReady(pipeline: *Pipeline) ?*Batch {
    const head = pipeline.batches.head orelse return null;
    return if (head.is_ready) pipeline.batches.pop() else null;
}

pub fn release(pipeline: *Pipeline, batch: *Batch) void {
    const gpa = pipeline.gpa;
    if (pipeline.is_stopped) return pipeline.destroy(batch);
    // If this fails, the files stay open until they are evicted.
    for (&pipeline.fetchers) |*seat| if (seat.is_taken) seat.retired.appendSlice(gpa, batch.retired.items) catch {};
    if (batch.retired.items.len > 0) for (0..fetcher_count_max) |seat_index| pipeline.wake(seat_index);
    pipeline.charged_bytes -= batch.charged_bytes;
    pipeline.buffers.give(gpa, batch.buffer);
    pipeline.buffers.trim(pipeline.budget_bytes -| pipeline.charged_bytes);
    batch.buffer = &.{};
    // A script may have put a huge value in it.
    for ([_]*std.ArrayList(u8){ &batch.text, &batch.assembled, &batch.joined, &batch.unpacking.payloads }) |list| if (list.capacity > 4 * batch_bytes_usual) list.clearAndFree(gpa);
    batch.clear(gpa);
    pipeline.spare.push(batch);
    // Waking a thread for each batch would cost as much as reading it.
    if (pipeline.canClaim(3)) pipeline.wakeOne();
}

pub fn breakDown(pipeline: *Pipeline) void {
    pipeline.is_broken = true;
    pipeline.has_batch.broadcast();
}

pub fn wake(pipeline: *Pipeline, seat_index: usize) void {
    const seat = &pipeline.fetchers[seat_index];
    (seat.sleeper orelse return).wake();
    seat.sleeper = null;
}

fn wakeOne(pipeline: *Pipeline) void {
    for (pipeline.fetchers, 0..) |seat, seat_index| if (seat.sleeper != null) return pipeline.wake(seat_index);
}

fn canClaim(pipeline: *const Pipeline, usual_count: u64) bool {
    const batch = pipeline.unclaimed orelse return false;
    const wanted_bytes = @max(batch.bytes(), if (usual_count > 1) @min(usual_count * batch_bytes_usual, pipeline.budget_bytes / 4) else 0);
    const limit = if (!pipeline.isCached()) pipeline.budget_bytes else @min(pipeline.budget_bytes, @max(cached_bytes_max, 4 *| batch.bytes()));
    return pipeline.charged_bytes == 0 or wanted_bytes <= limit -| pipeline.charged_bytes;
}
