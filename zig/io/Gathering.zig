//! Merges the reads that are submitted between `begin` and `end`, where they follow one another in a
//! file. Each read gets its own bytes and its own callback, as if it had gone alone.

const std = @import("std");
const Files = @import("Files.zig");
const Queue = @import("queue.zig").Queue;
const memory = @import("memory.zig");
const Gathering = @This();

files: *Files,
/// The two calls may nest.
depth: u32 = 0,
held: Queue(Files.Read) = .{},
/// Fresh pages would cost more than the reads that are saved.
spare: [4][]u8 = undefined,
spare_count: usize = 0,

const read_bytes_max = 256 << 10;

/// Reading through these costs less than another request does.
const gap_bytes_local = 16 << 10;
const gap_bytes_remote = 64 << 10;

const Merged = struct { read: Files.Read, parts: Queue(Files.Read), gathering: *Gathering, buffer: []u8 };

/// The loop must have been drained.
pub fn deinit(gathering: *Gathering) void {
    for (gathering.spare[0..gathering.spare_count]) |buffer| memory.freeUnfilled(gathering.files.loop.gpa, buffer);
}

pub fn begin(gathering: *Gathering) void {
    gathering.depth += 1;
}

pub fn end(gathering: *Gathering) void {
    gathering.depth -= 1;
    if (gathering.depth == 0) gathering.flush();
}

/// The read must want its whole buffer, and have neither vectors nor parts.
pub fn submit(gathering: *Gathering, read: *Files.Read) void {
    if (gathering.depth == 0) return gathering.files.submit(read);
    // A flush may run callbacks, which may submit.
    while (!gathering.held.isEmpty() and !gathering.canAppend(read)) gathering.flush();
    gathering.held.push(read);
}

fn canAppend(gathering: *const Gathering, read: *const Files.Read) bool {
    const last = gathering.held.tail.?;
    if (read.path != last.path or read.offset < endOf(last) or endOf(read) - gathering.held.head.?.offset > read_bytes_max) return false;
    const gap_bytes = read.offset - endOf(last);
    return gap_bytes <= gap_bytes_local or (gap_bytes <= gap_bytes_remote and read.storage.remoteFor(std.mem.span(read.path)) != null);
}

fn flush(gathering: *Gathering) void {
    var parts = gathering.held.take();
    if (parts.head != parts.tail) {
        if (gathering.merge(parts)) |read| return gathering.files.submit(read) else |_| {}
    }
    while (parts.pop()) |read| gathering.files.submit(read);
}

fn merge(gathering: *Gathering, parts: Queue(Files.Read)) error{OutOfMemory}!*Files.Read {
    const gpa = gathering.files.loop.gpa;
    const merged = try gpa.create(Merged);
    errdefer gpa.destroy(merged);
    const bytes = endOf(parts.tail.?) - parts.head.?.offset;
    const is_large = bytes > read_bytes_max / 4;
    const buffer = if (is_large and gathering.spare_count > 0) spare: {
        gathering.spare_count -= 1;
        break :spare gathering.spare[gathering.spare_count];
    } else try memory.allocUnfilled(gpa, if (is_large) read_bytes_max else bytes);
    merged.* = .{ .read = parts.head.?.*, .parts = parts, .gathering = gathering, .buffer = buffer };
    merged.read.buffer = buffer[0..bytes];
    merged.read.wanted_bytes = merged.read.buffer.len;
    merged.read.callback = onMergedRead;
    return &merged.read;
}

fn onMergedRead(whole: *Files.Read) void {
    const merged: *Merged = @fieldParentPtr("read", whole);
    const gathering = merged.gathering;
    const gpa = gathering.files.loop.gpa;
    defer gpa.destroy(merged);
    defer if (merged.buffer.len == read_bytes_max and gathering.spare_count < gathering.spare.len) {
        gathering.spare[gathering.spare_count] = merged.buffer;
        gathering.spare_count += 1;
    } else memory.freeUnfilled(gpa, merged.buffer);
    merged.parts.head.?.cost = whole.cost;
    merged.parts.head.?.opening_request_count = whole.opening_request_count;
    while (merged.parts.pop()) |read| {
        const start = read.offset - whole.offset;
        read.done_bytes = @min(read.buffer.len, whole.done_bytes -| start);
        @memcpy(read.buffer[0..read.done_bytes], whole.buffer[start..][0..read.done_bytes]);
        read.errno = whole.errno;
        read.stat = whole.stat;
        read.callback(read);
    }
}

fn endOf(read: *const Files.Read) u64 {
    return read.offset + read.buffer.len;
}
