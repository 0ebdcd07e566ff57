//! The reads of one scout, adjacent and in order, presented as contiguous bytes.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Scan = @import("Scan.zig");
const Scout = @import("Scout.zig");
const Slabs = @This();

queue: io.Queue(Slab) = .{},
/// The start of a member that reaches beyond the slab in which it began.
carry: std.ArrayList(u8) = .empty,
/// How long `carry` must become. Zero while it is not in use.
required_bytes: usize = 0,

const Slab = struct {
    request: io.Request,
    scan: *Scan,
    /// Null once nobody wants the bytes; the slab then frees itself when they arrive.
    scout: ?*Scout,
    is_done: bool = false,
    next: ?*Slab = null,

    fn end(slab: *const Slab) u64 {
        return slab.request.operation.read.offset + slab.request.operation.read.wanted_bytes;
    }
};

pub const View = union(enum) {
    bytes: []const u8,
    in_flight,
    /// No read covers the next byte.
    absent,
    /// ENODATA if the file has become shorter.
    errno: io.Errno,
};

pub fn deinit(slabs: *Slabs, scan: *Scan) void {
    while (slabs.queue.pop()) |slab| discard(slab);
    slabs.carry.deinit(scan.context.gpa);
    slabs.* = .{};
}

/// The bytes from `offset` on, at least as many as `require` has asked for.
pub fn view(slabs: *Slabs, scan: *Scan, offset: u64) Allocator.Error!View {
    while (slabs.queue.head) |slab| {
        const next_offset = offset + slabs.carry.items.len;
        // A search that steps back into what it has carried finds the next slab too far on.
        if (slab.end() <= next_offset or slab.request.operation.read.offset > next_offset) {
            discard(slabs.queue.pop().?);
            continue;
        }
        if (!slab.is_done) return .in_flight;
        const read = &slab.request.operation.read;
        if (slab.request.errno != .SUCCESS) return .{ .errno = slab.request.errno };
        if (read.done_bytes < read.wanted_bytes) return .{ .errno = .NODATA };

        const bytes = read.buffer[next_offset - read.offset .. read.wanted_bytes];
        if (slabs.required_bytes == 0) return .{ .bytes = bytes };
        try slabs.carry.appendSlice(scan.context.gpa, bytes[0..@min(bytes.len, slabs.required_bytes - slabs.carry.items.len)]);
        if (slabs.carry.items.len == slabs.required_bytes) return .{ .bytes = slabs.carry.items };
    }
    return .absent;
}

/// `viewed`, the latest view, is too short for the member that it starts with.
pub fn require(slabs: *Slabs, gpa: Allocator, viewed: []const u8, bytes: usize) Allocator.Error!void {
    std.debug.assert(bytes > viewed.len);
    if (slabs.required_bytes == 0) try slabs.carry.appendSlice(gpa, viewed);
    slabs.required_bytes = bytes;
}

/// The next view will start further on.
pub fn endMember(slabs: *Slabs) void {
    slabs.carry.items.len = 0;
    slabs.required_bytes = 0;
}

/// Where the next read would start, for a scout at `offset`.
pub fn end(slabs: *const Slabs, offset: u64) u64 {
    return if (slabs.queue.tail) |last| last.end() else offset + slabs.carry.items.len;
}

/// Starts a read of about `wanted_bytes` at `end`. False if there is no memory for it now.
pub fn extend(slabs: *Slabs, scout: *Scout, wanted_bytes: u64) bool {
    const scan = scout.scan;
    const context = scan.context;
    const first = slabs.end(scout.readOffset());
    const missing_bytes = @max(wanted_bytes, slabs.required_bytes - slabs.carry.items.len, 1);
    const offset = io.memory.pageFloor(first);
    const stop = @min(first + missing_bytes, offset + scan.slabBytes());
    const bytes = @min(io.memory.pageCeil(stop), scan.file.stat.bytes) - offset;

    const buffer = context.pages.take(io.memory.pageCeil(bytes)) orelse return false;
    const slab = context.slabs.create(context.gpa) catch {
        context.pages.give(buffer);
        scan.end(error.OutOfMemory);
        return false;
    };
    slab.* = .{ .scan = scan, .scout = scout, .request = .{
        .operation = .{ .read = .{ .file = scan.file, .offset = offset, .buffer = buffer, .wanted_bytes = bytes } },
        .callback = onRead,
    } };
    slabs.queue.push(slab);
    scan.read_count += 1;
    context.loop.submit(&slab.request, .normal);
    return true;
}

pub const Pool = std.heap.MemoryPool(Slab);

fn onRead(request: *io.Request) void {
    const slab: *Slab = @fieldParentPtr("request", request);
    const scan = slab.scan;
    const scout = slab.scout;
    slab.is_done = true;
    scan.read_count -= 1;
    scan.bytes_read += request.operation.read.done_bytes;
    if (scout == null) discard(slab);
    scan.onRead(scout);
}

fn discard(slab: *Slab) void {
    slab.scout = null;
    if (!slab.is_done) return;
    const context = slab.scan.context;
    context.pages.give(slab.request.operation.read.buffer);
    context.slabs.destroy(slab);
}
