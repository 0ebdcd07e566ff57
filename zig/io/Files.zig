//! Reads by path. Files are opened on demand and kept open, within a limit that all users in the
//! process share, so any number of loaders fits under `ulimit -n`.

const std = @import("std");
const Loop = @import("Loop.zig");
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const Storage = @import("Storage.zig");
const Files = @This();

loop: *Loop,
caching: Request.Caching = .keep,
/// The limit on `process_open_count`.
open_count_max: usize,
/// A limit of its own, for a user that gains little from keeping files open.
own_count_max: usize = std.math.maxInt(usize),
/// By the address of the path.
slots: std.array_hash_map.Auto([*:0]const u8, *Slot) = .empty,
/// Open files without a read, the least recently used first.
idle: std.DoublyLinkedList = .{},
/// Reads that wait for room to open their file.
waiting: Queue(Read) = .{},

var process_open_count: std.atomic.Value(usize) = .init(0);

/// Whatever the others hold, each user may open this many, so that none starves.
const own_count_min = 2;

/// Half of the process's descriptors are left to the program around us.
pub fn openCountMax() usize {
    const limit = std.posix.getrlimit(.NOFILE) catch return 128;
    return @min(limit.cur / 2, 4096) -| 8;
}

pub const Read = struct {
    /// Its address names the file, so it must not change or be freed before `Files.deinit`.
    path: [*:0]const u8,
    storage: Storage = .{},
    priority: Loop.Priority = .normal,
    offset: u64,
    buffer: []u8,
    wanted_bytes: usize,
    vectors: []Request.Vector = &.{},
    parts: []const Request.Part = &.{},
    callback: *const fn (*Read) void,

    // The result:
    errno: Request.Errno = .SUCCESS,
    done_bytes: usize = 0,
    /// As it was when the file was opened. Null if it could not be.
    stat: ?Request.Stat = null,
    cost: Request.Cost = .{},

    request: Request = undefined,
    slot: *Slot = undefined,
    next: ?*Read = null,
};

const Slot = struct {
    files: *Files,
    opening: Request,
    file: ?Request.File = null,
    /// Reads that wait for the file to open.
    waiting: Queue(Read) = .{},
    read_count: usize = 0,
    /// Close it after its last read: the file is done with, or its handle may have gone bad.
    retiring: bool = false,
    node: std.DoublyLinkedList.Node = .{},
};

pub fn init(loop: *Loop) Files {
    return .{ .loop = loop, .open_count_max = openCountMax() };
}

/// The loop must have been drained.
pub fn deinit(files: *Files) void {
    while (files.evict()) {}
    std.debug.assert(files.slots.count() == 0);
    files.slots.deinit(files.loop.gpa);
}

/// The callback may run before this returns, if memory is short.
pub fn submit(files: *Files, read: *Read) void {
    if (files.slots.get(read.path)) |slot| return files.attach(slot, read);
    files.waiting.push(read);
    files.admitWaiting();
}

/// Closes a file once its reads are complete. A later read opens it again.
pub fn retire(files: *Files, path: [*:0]const u8) void {
    const slot = files.slots.get(path) orelse return;
    slot.retiring = true;
    if (slot.read_count > 0) return;
    files.idle.remove(&slot.node);
    files.remove(slot);
}

fn makeRoom(files: *Files) bool {
    if (files.slots.count() < own_count_min) return true;
    const has_room = files.slots.count() < files.own_count_max and process_open_count.load(.monotonic) < files.open_count_max;
    return has_room or files.evict();
}

fn evict(files: *Files) bool {
    files.remove(@fieldParentPtr("node", files.idle.popFirst() orelse return false));
    return true;
}

fn open(files: *Files, read: *const Read) error{OutOfMemory}!*Slot {
    const gpa = files.loop.gpa;
    try files.slots.ensureUnusedCapacity(gpa, 1);
    const slot = try gpa.create(Slot);
    slot.* = .{ .files = files, .opening = .{
        .operation = .{ .open = .{ .path = read.path, .caching = files.caching } },
        .remote = read.storage.remoteFor(std.mem.span(read.path)),
        .callback = onOpened,
    } };
    files.slots.putAssumeCapacityNoClobber(read.path, slot);
    _ = process_open_count.fetchAdd(1, .monotonic);
    files.loop.submit(&slot.opening, .urgent);
    return slot;
}

fn remove(files: *Files, slot: *Slot) void {
    if (slot.file) |file| files.loop.close(file);
    _ = files.slots.swapRemove(slot.opening.operation.open.path);
    files.loop.gpa.destroy(slot);
    _ = process_open_count.fetchSub(1, .monotonic);
}

fn onOpened(request: *Request) void {
    const slot: *Slot = @fieldParentPtr("opening", request);
    const files = slot.files;
    const errno = request.errno;
    var waiting = slot.waiting.take();
    if (errno == .SUCCESS) {
        slot.file = request.operation.open.file;
        while (waiting.pop()) |read| start(slot, read);
        return;
    }
    files.remove(slot);
    // The program around us has taken more than its half: make do with what we have.
    const can_wait = (errno == .MFILE or errno == .NFILE) and files.slots.count() >= own_count_min;
    if (can_wait) files.open_count_max = @min(files.open_count_max, process_open_count.load(.monotonic)) * 3 / 4;
    while (waiting.pop()) |read| if (can_wait) files.waiting.push(read) else fail(read, errno);
    files.admitWaiting();
}

fn start(slot: *Slot, read: *Read) void {
    read.slot = slot;
    read.request = .{ .callback = onRead, .operation = .{ .read = .{
        .file = slot.file.?,
        .offset = read.offset,
        .buffer = read.buffer,
        .wanted_bytes = read.wanted_bytes,
        .vectors = read.vectors,
        .parts = read.parts,
    } } };
    slot.files.loop.submit(&read.request, read.priority);
}

fn onRead(request: *Request) void {
    const read: *Read = @fieldParentPtr("request", request);
    const slot = read.slot;
    const files = slot.files;
    read.errno = request.errno;
    read.done_bytes = request.operation.read.done_bytes;
    read.stat = slot.file.?.stat;
    read.cost = if (slot.file.?.remote != null) request.operation.read.cost else .{ .request_count = 1, .fetched_bytes = read.done_bytes };
    slot.retiring = slot.retiring or request.errno != .SUCCESS;
    slot.read_count -= 1;
    if (slot.read_count == 0) {
        if (slot.retiring) files.remove(slot) else files.idle.append(&slot.node);
        files.admitWaiting();
    }
    read.callback(read);
}

fn admitWaiting(files: *Files) void {
    while (files.waiting.head) |read| {
        const known = files.slots.get(read.path);
        if (known == null and !files.makeRoom()) return;
        _ = files.waiting.pop();
        if (known orelse files.open(read)) |slot| files.attach(slot, read) else |_| fail(read, .NOMEM);
    }
}

fn attach(files: *Files, slot: *Slot, read: *Read) void {
    slot.read_count += 1;
    if (slot.file == null) return slot.waiting.push(read);
    if (slot.read_count == 1) files.idle.remove(&slot.node);
    start(slot, read);
}

fn fail(read: *Read, errno: Request.Errno) void {
    read.errno = errno;
    read.callback(read);
}
