//! Storage in memory, for tests. A seed decides the order of completions and every fault.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const Simulator = @This();

gpa: Allocator,
prng: std.Random.DefaultPrng,
/// Each path's place in `files`. A file stays there when it loses its name, as it may be open.
names: std.array_hash_map.String(?usize) = .empty,
files: std.ArrayList(Contents) = .empty,
pending: std.ArrayList(*Request) = .empty,
/// The chances, out of 256, of a short or interrupted read, of a failed one, and of a failed open,
/// stat or publish.
hiccup_rate: u8 = 40,
failure_rate: u8 = 0,
refusal_rate: u8 = 0,
/// Each read advances its file's mtime, as if a writer were at work.
touches_on_read: bool = false,
event: ?*Event = null,
open_count: usize = 0,
open_count_peak: usize = 0,
read_count: u64 = 0,
/// The failures and refusals that have been dealt.
fault_count: u64 = 0,
/// Every write moves it on by a second.
clock_ns: u64 = 0,

const Contents = struct { bytes: []u8, mtime_ns: u64, open_count: usize = 0, is_stale: bool = false };

/// Something that happens between two operations, once `step_count` more have been performed.
pub const Event = struct { step_count: usize, callback: *const fn (*Event) void };

pub fn init(gpa: Allocator, seed: u64) Simulator {
    return .{ .gpa = gpa, .prng = .init(seed) };
}

pub fn deinit(simulator: *Simulator) void {
    if (simulator.open_count > 0 or simulator.pending.items.len > 0) {
        std.debug.panic("{d} files are left open, and {d} requests in flight", .{ simulator.open_count, simulator.pending.items.len });
    }
    for (simulator.names.keys()) |path| simulator.gpa.free(path);
    for (simulator.files.items) |contents| simulator.gpa.free(contents.bytes);
    inline for (.{ "names", "files", "pending" }) |name| @field(simulator, name).deinit(simulator.gpa);
}

/// Writes a file in place, so that open handles see the change.
pub fn put(simulator: *Simulator, path: []const u8, pieces: []const []const u8) Allocator.Error!void {
    const gpa = simulator.gpa;
    const bytes = try std.mem.concat(gpa, u8, pieces);
    simulator.clock_ns += std.time.ns_per_s;
    if (simulator.find(path)) |index| {
        const contents = &simulator.files.items[index];
        gpa.free(contents.bytes);
        contents.bytes = bytes;
        contents.mtime_ns = simulator.clock_ns;
        return;
    }
    try simulator.names.put(gpa, simulator.names.getKey(path) orelse try gpa.dupe(u8, path), simulator.files.items.len);
    try simulator.files.append(gpa, .{ .bytes = bytes, .mtime_ns = simulator.clock_ns });
}

/// Open handles go on reading the file. With a `put` after it, this is a rename over the path.
pub fn remove(simulator: *Simulator, path: []const u8) void {
    if (simulator.names.getPtr(path)) |index| index.* = null;
}

/// As another client of NFS would do it: open handles give ESTALE.
pub fn removeElsewhere(simulator: *Simulator, path: []const u8) void {
    simulator.files.items[simulator.find(path) orelse return].is_stale = true;
    simulator.remove(path);
}

pub fn get(simulator: *const Simulator, path: []const u8) ?[]u8 {
    return simulator.files.items[simulator.find(path) orelse return null].bytes;
}

pub fn close(simulator: *Simulator, file: Request.File) void {
    simulator.files.items[@intCast(file.handle)].open_count -= 1;
    simulator.open_count -= 1;
}

/// Whether a request in flight lies in `memory`, or will write to it.
pub fn isUsing(simulator: *const Simulator, memory: []const u8) bool {
    for (simulator.pending.items) |request| {
        if (overlap(memory, std.mem.asBytes(request))) return true;
        if (request.operation == .read and overlap(memory, request.operation.read.buffer)) return true;
    }
    return false;
}

fn overlap(a: []const u8, b: []const u8) bool {
    return @max(@intFromPtr(a.ptr), @intFromPtr(b.ptr)) < @min(@intFromPtr(a.ptr) + a.len, @intFromPtr(b.ptr) + b.len);
}

fn find(simulator: *const Simulator, path: []const u8) ?usize {
    return simulator.names.get(path) orelse null;
}

pub fn start(simulator: *Simulator, request: *Request) void {
    simulator.pending.append(simulator.gpa, request) catch @panic("the simulator is out of memory");
}

/// Unless it must make progress, it mostly makes none, like storage that is slow.
pub fn collect(simulator: *Simulator, must_progress: bool, done: *Queue(Request)) void {
    const random = simulator.prng.random();
    if (!must_progress and random.uintLessThan(u8, 8) != 0) return;
    for (0..@min(simulator.pending.items.len, random.intRangeAtMost(usize, 1, 4))) |_| {
        const request = simulator.pending.swapRemove(random.uintLessThan(usize, simulator.pending.items.len));
        if (simulator.event) |event| {
            if (event.step_count == 0) {
                simulator.event = null;
                event.callback(event);
            } else event.step_count -= 1;
        }
        request.errno = simulator.perform(&request.operation);
        done.push(request);
    }
}

fn perform(simulator: *Simulator, operation: *Request.Operation) Request.Errno {
    defer if (operation.* == .publish) operation.publish.release();
    if (operation.* != .read) if (simulator.deal(simulator.refusal_rate, &.{ .IO, .STALE, .ACCES, .MFILE, .NOSPC })) |errno| return errno;
    switch (operation.*) {
        .open => |*open| {
            const index = simulator.find(std.mem.span(open.path)) orelse return .NOENT;
            open.file = .{ .handle = @intCast(index), .stat = simulator.statOf(index), .direct = open.caching == .bypass_if_cold };
            open.file.needs_whole_pages = open.file.direct;
            open.file.pins_pages = open.caching != .keep;
            simulator.files.items[index].open_count += 1;
            simulator.open_count += 1;
            simulator.open_count_peak = @max(simulator.open_count_peak, simulator.open_count);
        },
        .stat => |*stat| stat.stat = simulator.statOf(simulator.find(std.mem.span(stat.path)) orelse return .NOENT),
        .read => |*read| return simulator.performRead(read),
        .publish => |*publish| {
            simulator.remove(std.mem.span(publish.path));
            simulator.put(std.mem.span(publish.path), publish.pieces) catch return .NOSPC;
            simulator.files.lastPtr().?.mtime_ns += publish.stamp_ns orelse 0;
        },
    }
    return .SUCCESS;
}

fn deal(simulator: *Simulator, rate: u8, errnos: []const Request.Errno) ?Request.Errno {
    const random = simulator.prng.random();
    if (random.int(u8) >= rate) return null;
    simulator.fault_count += 1;
    return errnos[random.uintLessThan(usize, errnos.len)];
}

fn performRead(simulator: *Simulator, read: *Request.Read) Request.Errno {
    const random = simulator.prng.random();
    simulator.read_count += @intFromBool(read.done_bytes == 0 and read.step_bytes == 0);
    if (read.file.direct and read.buffer.len > 0) std.debug.assert((read.offset | read.buffer.len | @intFromPtr(read.buffer.ptr)) % 4096 == 0);
    std.debug.assert(!read.file.pins_pages or read.vectors.len == 0);
    read.step_bytes = 0;
    if (simulator.files.items[@intCast(read.file.handle)].is_stale) return .STALE;
    if (simulator.deal(simulator.failure_rate, &.{ .IO, .STALE })) |errno| return errno;

    const contents = &simulator.files.items[@intCast(read.file.handle)];
    if (contents.open_count == 0) @panic("a file is read after it was closed");
    contents.mtime_ns += @intFromBool(simulator.touches_on_read);
    const bytes = contents.bytes;
    const available = bytes[@min(bytes.len, read.offset + read.done_bytes)..];
    var length = @min(available.len, read.rest().len);
    if (length > 0 and random.int(u8) < simulator.hiccup_rate) {
        if (random.boolean()) return if (random.boolean()) .AGAIN else .INTR;
        length = random.intRangeAtMost(usize, 1, length);
    }
    @memcpy(read.rest()[0..length], available[0..length]);
    read.step_bytes = length;
    return .SUCCESS;
}

fn statOf(simulator: *const Simulator, index: usize) Request.Stat {
    const contents = simulator.files.items[index];
    return .{ .bytes = contents.bytes.len, .mtime_ns = contents.mtime_ns, .inode = index };
}
