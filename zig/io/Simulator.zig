//! Storage in memory, for tests. A seed decides the order of completions and every fault.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const Simulator = @This();

gpa: Allocator,
prng: std.Random.DefaultPrng,
files: std.array_hash_map.String(Contents) = .empty,
pending: std.ArrayList(*Request) = .empty,
/// The chances, out of 256, of a short or interrupted read and of a failed one.
hiccup_rate: u8 = 40,
failure_rate: u8 = 0,
/// Each read advances its file's mtime, as if a writer were at work.
touches_on_read: bool = false,
open_count: usize = 0,
open_count_peak: usize = 0,
read_count: u64 = 0,

const Contents = struct { bytes: []u8, mtime_ns: u64 };

pub fn init(gpa: Allocator, seed: u64) Simulator {
    return .{ .gpa = gpa, .prng = .init(seed) };
}

pub fn deinit(simulator: *Simulator) void {
    std.debug.assert(simulator.open_count == 0 and simulator.pending.items.len == 0);
    for (simulator.files.keys(), simulator.files.values()) |path, contents| {
        simulator.gpa.free(path);
        simulator.gpa.free(contents.bytes);
    }
    simulator.files.deinit(simulator.gpa);
    simulator.pending.deinit(simulator.gpa);
}

/// Writes a file in place, so that open handles see the change.
pub fn put(simulator: *Simulator, path: []const u8, pieces: []const []const u8) Allocator.Error!void {
    const bytes = try std.mem.concat(simulator.gpa, u8, pieces);
    if (simulator.files.getPtr(path)) |contents| {
        simulator.gpa.free(contents.bytes);
        contents.* = .{ .bytes = bytes, .mtime_ns = contents.mtime_ns + 1 };
    } else try simulator.files.put(simulator.gpa, try simulator.gpa.dupe(u8, path), .{ .bytes = bytes, .mtime_ns = 1 });
}

pub fn get(simulator: *const Simulator, path: []const u8) ?[]u8 {
    return (simulator.files.get(path) orelse return null).bytes;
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
        request.errno = simulator.perform(&request.operation);
        done.push(request);
    }
}

fn perform(simulator: *Simulator, operation: *Request.Operation) Request.Errno {
    switch (operation.*) {
        .open => |*open| {
            const index = simulator.files.getIndex(std.mem.span(open.path)) orelse return .NOENT;
            open.file = .{ .handle = @intCast(index), .stat = simulator.statOf(index), .direct = open.caching == .bypass_if_cold };
            simulator.open_count += 1;
            simulator.open_count_peak = @max(simulator.open_count_peak, simulator.open_count);
        },
        .stat => |*stat| stat.stat = simulator.statOf(simulator.files.getIndex(std.mem.span(stat.path)) orelse return .NOENT),
        .read => |*read| return simulator.performRead(read),
        .publish => |*publish| {
            defer publish.release();
            simulator.put(std.mem.span(publish.path), publish.pieces) catch return .NOSPC;
        },
    }
    return .SUCCESS;
}

fn performRead(simulator: *Simulator, read: *Request.Read) Request.Errno {
    const random = simulator.prng.random();
    simulator.read_count += @intFromBool(read.done_bytes == 0 and read.step_bytes == 0);
    if (read.file.direct) std.debug.assert((read.offset | read.buffer.len | @intFromPtr(read.buffer.ptr)) % 4096 == 0);
    read.step_bytes = 0;
    if (random.int(u8) < simulator.failure_rate) return if (random.boolean()) .IO else .STALE;

    const contents = &simulator.files.values()[@intCast(read.file.handle)];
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
    const contents = simulator.files.values()[index];
    return .{ .bytes = contents.bytes.len, .mtime_ns = contents.mtime_ns, .inode = index };
}
