//! The reads of one segment, adjacent and in order, presented as contiguous bytes.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Scan = @import("Scan.zig");
const Segment = @import("Segment.zig");
const Windows = @This();

queue: io.Queue(Window) = .{},
/// The start of a member that reaches beyond the window in which it began.
carry: std.ArrayList(u8) = .empty,
/// How long `carry` must become. Zero while it is not in use.
required_bytes: usize = 0,

const Window = struct {
    request: io.Request,
    scan: *Scan,
    /// Null once nobody wants the bytes; the window then frees itself when they arrive.
    segment: ?*Segment,
    is_done: bool = false,
    next: ?*Window = null,

    fn end(window: *const Window) u64 {
        return window.request.operation.read.offset + window.request.operation.read.wanted_bytes;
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

pub fn deinit(windows: *Windows, scan: *Scan) void {
    while (windows.queue.pop()) |window| discard(window);
    windows.carry.deinit(scan.context.gpa);
    windows.* = .{};
}

/// The bytes from `offset` on, at least as many as `require` has asked for.
pub fn view(windows: *Windows, scan: *Scan, offset: u64) Allocator.Error!View {
    while (windows.queue.head) |window| {
        const next_offset = offset + windows.carry.items.len;
        // A search that steps back into what it has carried finds the next window too far on.
        if (window.end() <= next_offset or window.request.operation.read.offset > next_offset) {
            discard(windows.queue.pop().?);
            continue;
        }
        if (!window.is_done) return .in_flight;
        const read = &window.request.operation.read;
        if (window.request.errno != .SUCCESS) return .{ .errno = window.request.errno };
        if (read.done_bytes < read.wanted_bytes) return .{ .errno = .NODATA };

        const bytes = read.buffer[next_offset - read.offset .. read.wanted_bytes];
        if (windows.required_bytes == 0) return .{ .bytes = bytes };
        try windows.carry.appendSlice(scan.context.gpa, bytes[0..@min(bytes.len, windows.required_bytes - windows.carry.items.len)]);
        if (windows.carry.items.len == windows.required_bytes) return .{ .bytes = windows.carry.items };
    }
    return .absent;
}

/// `viewed`, the latest view, is too short for the member that it starts with.
pub fn require(windows: *Windows, gpa: Allocator, viewed: []const u8, bytes: usize) Allocator.Error!void {
    std.debug.assert(bytes > viewed.len);
    if (windows.required_bytes == 0) try windows.carry.appendSlice(gpa, viewed);
    windows.required_bytes = bytes;
}

/// The next view will start further on.
pub fn endMember(windows: *Windows) void {
    windows.carry.items.len = 0;
    windows.required_bytes = 0;
}

/// Where the next read would start, for a segment at `offset`.
pub fn end(windows: *const Windows, offset: u64) u64 {
    return if (windows.queue.tail) |last| last.end() else offset + windows.carry.items.len;
}

/// Starts a read of about `wanted_bytes` at `end`. False if there is no memory for it now.
pub fn extend(windows: *Windows, segment: *Segment, wanted_bytes: u64) bool {
    const scan = segment.scan;
    const context = scan.context;
    const first = windows.end(segment.readOffset());
    const missing_bytes = @max(wanted_bytes, windows.required_bytes - windows.carry.items.len, 1);
    const offset = io.memory.pageFloor(first);
    const stop = @min(first + missing_bytes, offset + scan.windowBytes());
    const bytes = @min(io.memory.pageCeil(stop), scan.file.stat.bytes) - offset;

    const buffer = context.pages.take(io.memory.pageCeil(bytes)) orelse return false;
    const window = context.windows.create(context.gpa) catch {
        context.pages.give(buffer);
        scan.end(error.OutOfMemory);
        return false;
    };
    window.* = .{ .scan = scan, .segment = segment, .request = .{
        .operation = .{ .read = .{ .file = scan.file, .offset = offset, .buffer = buffer, .wanted_bytes = bytes } },
        .callback = onRead,
    } };
    windows.queue.push(window);
    scan.read_count += 1;
    context.loop.submit(&window.request, .normal);
    return true;
}

pub const Pool = std.heap.MemoryPool(Window);

fn onRead(request: *io.Request) void {
    const window: *Window = @fieldParentPtr("request", request);
    const scan = window.scan;
    const segment = window.segment;
    window.is_done = true;
    scan.read_count -= 1;
    scan.bytes_read += request.operation.read.done_bytes;
    if (segment == null) discard(window);
    scan.onRead(segment);
}

fn discard(window: *Window) void {
    window.segment = null;
    if (!window.is_done) return;
    const context = window.scan.context;
    context.pages.give(window.request.operation.read.buffer);
    context.windows.destroy(window);
}
