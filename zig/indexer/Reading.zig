//! The indexing of a shard that is no plain tar, as straight code that waits for each read.
//!
//! Such a shard has a directory or is one stream, so there is nothing to scout for.

const std = @import("std");
const io = @import("io");
const Context = @import("Context.zig");
const Report = @import("Report.zig");

const Reading = @This();

context: *Context,
/// It gets the bytes that are read, and any failure.
report: *Report,

pub const Error = error{ OutOfMemory, Failed };

pub const File = struct {
    path: [:0]const u8,
    opened: io.File,

    pub fn bytes(file: *const File) u64 {
        return file.opened.stat.bytes;
    }
};

pub const Waiter = struct { request: io.Request = undefined, is_pending: bool = false };

/// Null if there is no such file. Otherwise the caller closes it.
pub fn open(reading: *Reading, path: [:0]const u8) Error!?File {
    var waiter: Waiter = .{};
    reading.submit(&waiter, .{ .open = .{ .path = path } }, reading.context.options.storage.remoteFor(path));
    try reading.wait(&waiter, path);
    return switch (waiter.request.errno) {
        .SUCCESS => .{ .path = path, .opened = waiter.request.operation.open.file },
        .NOENT => null,
        // A store that may not be listed refuses what it lacks.
        else => |errno| if (errno == .ACCES and waiter.request.remote != null) null else reading.failToRead(path, errno),
    };
}

pub fn close(reading: *Reading, file: File) void {
    reading.context.loop.close(file.opened);
}

pub fn slabBytes(reading: *const Reading, file: *const File) u64 {
    return if (file.opened.remote == null) 2 * reading.context.tuning.slab_bytes else reading.context.tuning.slab_bytes_remote;
}

pub fn startRead(reading: *Reading, file: *const File, waiter: *Waiter, offset: u64, buffer: []u8, wanted_bytes: usize) void {
    reading.submit(waiter, .{ .read = .{ .file = file.opened, .offset = offset, .buffer = buffer, .wanted_bytes = wanted_bytes } }, null);
    _ = reading.context.loop.poll(.now);
}

pub fn finishRead(reading: *Reading, file: *const File, waiter: *Waiter) Error!*const io.Request.Read {
    try reading.wait(waiter, file.path);
    const read = &waiter.request.operation.read;
    if (waiter.request.errno != .SUCCESS) return reading.failToRead(file.path, waiter.request.errno);
    if (read.done_bytes < read.wanted_bytes) return reading.fail(file, read.offset + read.done_bytes, "it changed while it was " ++
        "being indexed; wait for its writer to finish, and index it again", .{});
    reading.report.bytes_read += read.wanted_bytes;
    return read;
}

pub const Range = struct {
    bytes: []const u8,
    buffer: []u8 = &.{},

    pub fn deinit(range: Range) void {
        if (range.buffer.len > 0) io.memory.unmap(range.buffer);
    }
};

/// In one read. It must not be empty, and must lie within the file.
pub fn readRange(reading: *Reading, file: *const File, start: u64, end: u64) Error!Range {
    const offset = io.memory.pageFloor(start);
    const buffer = try io.memory.map(io.memory.pageCeil(end - offset));
    errdefer io.memory.unmap(buffer);
    var waiter: Waiter = .{};
    reading.startRead(file, &waiter, offset, buffer, end - offset);
    _ = try reading.finishRead(file, &waiter);
    return .{ .bytes = buffer[start - offset .. end - offset], .buffer = buffer };
}

/// Afterwards its request is no longer in flight, whatever has become of it.
pub fn settle(reading: *Reading, waiter: *Waiter) void {
    const context = reading.context;
    while (waiter.is_pending) {
        if (context.progress.cancelled.load(.monotonic)) context.loop.drain() else _ = context.loop.poll(.never);
    }
}

/// `format` is the cause, "; " and the remedy.
pub fn fail(reading: *Reading, file: *const File, offset: ?u64, comptime format: []const u8, args: anytype) error{Failed} {
    reading.report.fail(reading.context.gpa, .damaged_shard, .{ .path = file.path, .offset = offset }, format, args);
    return error.Failed;
}

fn wait(reading: *Reading, waiter: *Waiter, path: []const u8) Error!void {
    reading.settle(waiter);
    if (!reading.context.progress.cancelled.load(.monotonic)) return;
    if (waiter.request.operation == .open and waiter.request.errno == .SUCCESS) reading.context.loop.close(waiter.request.operation.open.file);
    return reading.failToRead(path, .CANCELED);
}

fn submit(reading: *Reading, waiter: *Waiter, operation: io.Request.Operation, remote: ?*io.Remote) void {
    waiter.* = .{ .request = .{ .operation = operation, .remote = remote, .callback = onDone }, .is_pending = true };
    reading.context.loop.submit(&waiter.request, .urgent);
}

fn onDone(request: *io.Request) void {
    @as(*Waiter, @fieldParentPtr("request", request)).is_pending = false;
}

fn failToRead(reading: *Reading, path: []const u8, errno: io.Errno) error{Failed} {
    const gpa = reading.context.gpa;
    if (reading.report.failAsRemote(gpa, .unreadable, reading.context.options.storage, path, errno)) return error.Failed;
    reading.report.fail(gpa, .ofUnopened(errno), .{ .path = path }, "cannot be read: {s}; check its permissions and its storage", .{io.describe(errno)});
    return error.Failed;
}
