//! Merges the reads that are submitted between `begin` and `end`, where they follow one another in a
//! file. Each read gets its own bytes and its own callback, as if it had gone alone.

const std = @import("std");
const Files = @import("Files.zig");
const Queue = @import("queue.zig").Queue;
const Gathering = @This();

files: *Files,
/// The two calls may nest.
depth: u32 = 0,
held: Queue(Files.Read) = .{},

const read_bytes_max = 256 << 10;

/// Reading through these costs less than another request does.
const gap_bytes_local = 16 << 10;
const gap_bytes_remote = 64 << 10;

const Merged = struct { read: Files.Read, parts: Queue(Files.Read), gpa: std.mem.Allocator };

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
        if (merge(gathering.files.loop.gpa, parts)) |read| return gathering.files.submit(read) else |_| {}
    }
    while (parts.pop()) |read| gathering.files.submit(read);
}

fn merge(gpa: std.mem.Allocator, parts: Queue(Files.Read)) error{OutOfMemory}!*Files.Read {
    const merged = try gpa.create(Merged);
    errdefer gpa.destroy(merged);
    merged.* = .{ .read = parts.head.?.*, .parts = parts, .gpa = gpa };
    merged.read.buffer = try gpa.alloc(u8, endOf(parts.tail.?) - merged.read.offset);
    merged.read.wanted_bytes = merged.read.buffer.len;
    merged.read.callback = onMergedRead;
    return &merged.read;
}

fn onMergedRead(whole: *Files.Read) void {
    const merged: *Merged = @fieldParentPtr("read", whole);
    const gpa = merged.gpa;
    defer gpa.destroy(merged);
    defer gpa.free(whole.buffer);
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
