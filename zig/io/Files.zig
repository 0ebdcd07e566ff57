//! Reads by path. Files are opened on demand and kept open, within the process's budget of
//! descriptors, so any number of loaders fits under `ulimit -n`.

const std = @import("std");
const Loop = @import("Loop.zig");
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const Storage = @import("Storage.zig");
const descriptors = @import("descriptors.zig");
const memory = @import("memory.zig");
const Files = @This();

loop: *Loop,
caching: Request.Caching = .keep,
/// The limit on all the descriptors that the process holds for Ultar.
open_count_max: usize,
/// A limit of its own, for a user that gains little from keeping files open.
own_count_max: usize = std.math.maxInt(usize),
/// By the address of the path.
slots: std.array_hash_map.Auto([*:0]const u8, *Slot) = .empty,
/// The slots without a read, the least recently used first. Others may have closed their files.
idle: std.DoublyLinkedList = .{},
/// How many slots have a read.
busy_count: usize = 0,
/// Reads that wait for room to open their file.
waiting: Queue(Read) = .{},

/// NFS gives ESTALE for a file that another machine has replaced, and it may do so again.
pub const reopen_count_max = 3;

pub const Read = struct {
    /// Its address names the file, so it must not change or be freed before `Files.deinit`.
    path: [*:0]const u8,
    storage: Storage = .{},
    priority: Loop.Priority = .normal,
    offset: u64,
    buffer: []u8,
    /// Where `buffer` lies. A direct read takes a copy unless this allows it.
    room: enum {
        heap,
        /// In memory from `memory.map`.
        mapped,
        /// There too, and in pages of its own, as far into the first as `offset` is into a page.
        whole_pages,
    } = .heap,
    /// Whether the file is likely to be read again soon. The read that opens it decides.
    keeps_cache: bool = false,
    wanted_bytes: usize,
    /// Emptied if the file cannot be read into them. The bytes are then in `buffer`.
    vectors: []Request.Vector = &.{},
    parts: []const Request.Part = &.{},
    callback: *const fn (*Read) void,

    // The result:
    errno: Request.Errno = .SUCCESS,
    done_bytes: usize = 0,
    /// As it was when the file was opened. Null if it could not be.
    stat: ?Request.Stat = null,
    cost: Request.Cost = .{},
    /// Whether its file takes only reads of whole pages.
    was_widened: bool = false,
    /// What it has taken to open a URL for this read.
    opening_request_count: u64 = 0,

    request: Request = undefined,
    slot: *Slot = undefined,
    reopen_count: u8 = 0,
    next: ?*Read = null,
};

const Slot = struct {
    files: *Files,
    opening: Request,
    file: ?Request.File = null,
    /// Reads that wait for the file to open or, while it is retiring, to be opened again.
    waiting: Queue(Read) = .{},
    /// Of those that have started.
    read_count: usize = 0,
    /// Close it after its last read: the file is done with, or its handle may have gone bad.
    retiring: bool = false,
    /// Set while it is in `Files.idle`.
    idle: ?descriptors.Idle = null,
    node: std.DoublyLinkedList.Node = .{},
};

pub fn init(loop: *Loop) Files {
    return .{ .loop = loop, .open_count_max = descriptors.countMax() };
}

/// The loop must have been drained.
pub fn deinit(files: *Files) void {
    while (files.oldestIdle()) |slot| files.evict(slot);
    std.debug.assert(files.slots.count() == 0);
    files.slots.deinit(files.loop.gpa);
}

/// The callback may run before this returns, if memory is short.
pub fn submit(files: *Files, read: *Read) void {
    if (files.find(read.path)) |slot| return attach(slot, read);
    files.waiting.push(read);
    files.admitWaiting();
}

/// Closes a file once its reads are complete. A later read opens it again.
pub fn retire(files: *Files, path: [*:0]const u8) void {
    const slot = files.slots.get(path) orelse return;
    if (slot.idle == null) slot.retiring = true else files.evict(slot);
}

/// The path's slot, which is then busy, unless it has none or its file has been closed.
fn find(files: *Files, path: [*:0]const u8) ?*Slot {
    const slot = files.slots.get(path) orelse return null;
    return if (slot.idle == null or files.wake(slot)) slot else null;
}

/// Makes an idle slot busy, or destroys it if its file has been closed.
fn wake(files: *Files, slot: *Slot) bool {
    const is_open = descriptors.reclaim(&slot.idle.?);
    files.idle.remove(&slot.node);
    slot.idle = null;
    if (is_open) files.busy_count += 1 else files.destroy(slot);
    return is_open;
}

fn rest(files: *Files, slot: *Slot) void {
    files.busy_count -= 1;
    files.idle.append(&slot.node);
    slot.idle = .{ .file = slot.file.?, .simulator = files.loop.simulator };
    descriptors.offer(&slot.idle.?);
}

fn oldestIdle(files: *const Files) ?*Slot {
    return @fieldParentPtr("node", files.idle.first orelse return null);
}

fn evict(files: *Files, slot: *Slot) void {
    if (files.wake(slot)) files.close(slot);
}

/// Whatever the others hold, each user may have one file open, so that none starves.
fn makeRoom(files: *Files) bool {
    while (files.oldestIdle()) |slot| {
        if (files.slots.count() < files.own_count_max and !slot.idle.?.is_closed.load(.monotonic)) break;
        files.evict(slot);
    }
    return (files.slots.count() < files.own_count_max and descriptors.makeRoom(1, files.open_count_max)) or files.busy_count == 0;
}

fn open(files: *Files, read: *const Read) error{OutOfMemory}!*Slot {
    const gpa = files.loop.gpa;
    try files.slots.ensureUnusedCapacity(gpa, 1);
    const slot = try gpa.create(Slot);
    slot.* = .{ .files = files, .opening = .{
        .operation = .{ .open = .{ .path = read.path, .caching = if (read.keeps_cache) .keep else files.caching } },
        .remote = read.storage.remoteFor(std.mem.span(read.path)),
        .callback = onOpened,
    } };
    files.slots.putAssumeCapacityNoClobber(read.path, slot);
    files.busy_count += 1;
    descriptors.hold(1);
    files.loop.submit(&slot.opening, .urgent);
    return slot;
}

/// The slot is busy, and has no read in flight. Those that wait for it get another.
fn close(files: *Files, slot: *Slot) void {
    while (slot.waiting.pop()) |read| files.waiting.push(read);
    if (slot.file) |file| files.loop.close(file);
    descriptors.release(1);
    files.busy_count -= 1;
    files.destroy(slot);
}

fn destroy(files: *Files, slot: *Slot) void {
    _ = files.slots.swapRemove(slot.opening.operation.open.path);
    files.loop.gpa.destroy(slot);
}

fn onOpened(request: *Request) void {
    const slot: *Slot = @fieldParentPtr("opening", request);
    const files = slot.files;
    const errno = request.errno;
    const is_local = request.remote == null;
    var waiting = slot.waiting.take();
    if (errno == .SUCCESS) {
        slot.file = request.operation.open.file;
        if (waiting.head) |first| first.opening_request_count = request.operation.open.cost.request_count;
        // The extra count keeps the slot until all have started.
        slot.read_count += 1;
        while (waiting.pop()) |read| start(slot, read);
        return files.leave(slot);
    }
    files.close(slot);
    // The program around us has taken more than its half: make do with what we have.
    const can_wait = descriptors.areExhausted(errno) and (descriptors.closeOldest() or files.busy_count > 0);
    if (can_wait) files.open_count_max = @min(files.open_count_max, descriptors.heldCount()) * 3 / 4;
    while (waiting.pop()) |read| {
        if (can_wait or (is_local and reopens(read, errno))) files.waiting.push(read) else fail(read, errno);
    }
    files.admitWaiting();
}

fn attach(slot: *Slot, read: *Read) void {
    if (slot.file == null or slot.retiring) slot.waiting.push(read) else start(slot, read);
}

fn start(slot: *Slot, read: *Read) void {
    const file = slot.file.?;
    if (file.pins_pages) read.vectors = &.{};
    slot.read_count += 1;
    read.slot = slot;
    read.request = .{ .callback = onRead, .operation = .{ .read = .{
        .file = file,
        .offset = read.offset,
        .buffer = read.buffer,
        .wanted_bytes = read.wanted_bytes,
        .vectors = read.vectors,
        .parts = read.parts,
    } } };
    if (file.pins_pages and read.buffer.len > 0) makeDirect(read) catch {
        read.request.errno = .NOMEM;
        return onRead(&read.request);
    };
    slot.files.loop.submit(&read.request, read.priority);
}

/// Widens the read as far as its file needs, in memory that the kernel may hold on to.
fn makeDirect(read: *Read) error{OutOfMemory}!void {
    const operation = &read.request.operation.read;
    const is_wide = operation.file.needs_whole_pages;
    read.was_widened = is_wide;
    const lead_bytes = if (is_wide) read.offset % memory.page_bytes else 0;
    const bytes = if (is_wide) memory.pageCeil(lead_bytes + read.buffer.len) else read.buffer.len;
    const has_room = read.room == .whole_pages or (read.room == .mapped and !is_wide);
    operation.buffer = if (has_room) (read.buffer.ptr - lead_bytes)[0..bytes] else try memory.map(bytes);
    operation.offset -= lead_bytes;
    operation.wanted_bytes += lead_bytes;
}

fn onRead(request: *Request) void {
    const read: *Read = @fieldParentPtr("request", request);
    const operation = &request.operation.read;
    const slot = read.slot;
    const is_local = operation.file.remote == null;
    const lead_bytes = read.offset - operation.offset;
    const done_bytes = @min(operation.done_bytes -| lead_bytes, read.buffer.len);
    if (operation.buffer.ptr + lead_bytes != read.buffer.ptr) {
        @memcpy(read.buffer[0..done_bytes], operation.buffer[lead_bytes..][0..done_bytes]);
        memory.unmap(operation.buffer);
    }
    slot.retiring = slot.retiring or request.errno != .SUCCESS;
    // A read starts again as a whole, which it cannot once it has used up vectors.
    if (is_local and (read.vectors.len == 0 or operation.done_bytes == 0) and reopens(read, request.errno)) {
        slot.waiting.push(read);
        return slot.files.leave(slot);
    }
    read.errno = request.errno;
    read.done_bytes = done_bytes;
    if (operation.has_dropped_vectors) read.vectors = &.{};
    read.stat = operation.file.stat;
    read.cost = if (is_local) .{ .request_count = 1, .fetched_bytes = operation.done_bytes } else operation.cost;
    slot.files.leave(slot);
    read.callback(read);
}

/// Whoever reads checks what arrives, as after any other reopening.
fn reopens(read: *Read, errno: Request.Errno) bool {
    if (errno != .STALE or read.reopen_count == reopen_count_max) return false;
    read.reopen_count += 1;
    return true;
}

fn leave(files: *Files, slot: *Slot) void {
    slot.read_count -= 1;
    if (slot.read_count > 0) return;
    if (slot.retiring) files.close(slot) else files.rest(slot);
    files.admitWaiting();
}

fn admitWaiting(files: *Files) void {
    while (files.waiting.head) |read| {
        const known = files.find(read.path);
        if (known == null and !files.makeRoom()) return;
        _ = files.waiting.pop();
        if (known orelse files.open(read)) |slot| attach(slot, read) else |_| fail(read, .NOMEM);
    }
}

fn fail(read: *Read, errno: Request.Errno) void {
    read.errno = errno;
    read.callback(read);
}
