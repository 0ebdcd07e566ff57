//! One operation on storage. Its caller owns it, and keeps it and all that it points to alive
//! until the callback has run: closing a file cancels nothing.

const std = @import("std");
const Remote = @import("Remote.zig");
const Request = @This();

operation: Operation,
/// Runs on the loop's thread, inside `Loop.poll`. It may submit further requests.
callback: *const fn (*Request) void,
/// Who performs it, if its path is a URL. For a read, the file says.
remote: ?*Remote = null,
errno: Errno = .SUCCESS,
next: ?*Request = null,

pub const Errno = std.os.linux.E;

pub const Operation = union(enum) {
    /// Fails with EISDIR or ESPIPE for anything but a regular file.
    open: struct { path: [*:0]const u8, caching: Caching = .keep, file: File = undefined, cost: Cost = .{} },
    stat: struct { path: [*:0]const u8, stat: Stat = undefined },
    read: Read,
    publish: Publish,
};

/// `ultar_caching` in ultar.h.
pub const Caching = enum(u32) {
    keep,
    /// Reads a large file directly unless it is in the page cache already. That is cheaper, and
    /// evicts nothing, but leaves the file as cold as it was.
    bypass_if_cold,
    /// The same, but only on NFS and FUSE, where it pays even for small reads.
    bypass_if_cold_and_remote,
};

pub const File = struct {
    handle: i32,
    stat: Stat,
    direct: bool = false,
    /// Whether each read must be of whole pages, as a direct one must except on NFS and FUSE.
    needs_whole_pages: bool = false,
    /// Whether the kernel may hold on to the very pages that it reads into. Those must then be from
    /// `memory.map`, which says why.
    pins_pages: bool = false,
    /// Whether a read can be told to give up rather than wait for storage.
    can_try: bool = false,
    /// Set for a URL, which has no handle. The path is the one that was opened.
    remote: ?*Remote = null,
    path: ?[*:0]const u8 = null,
};

/// A stretch of a read that is wanted for its own sake. A remote caches those one by one, and
/// need not fill what lies between them.
pub const Part = extern struct { offset: u64, bytes: u64 };

/// What a remote has done for a read. `ultar_cost` in ultar.h.
pub const Cost = extern struct {
    request_count: u64 = 0,
    fetched_bytes: u64 = 0,
    /// Parts that came from its cache.
    hit_count: u64 = 0,

    pub fn add(cost: *Cost, other: Cost) void {
        inline for (@typeInfo(Cost).@"struct".field_names) |name| @field(cost, name) += @field(other, name);
    }
};

pub const Stat = struct {
    bytes: u64,
    /// For a URL, a hash of its ETag.
    mtime_ns: u64,
    inode: u64 = 0,
    device: u64 = 0,

    /// Inodes are left out: some network and overlay file systems renumber a file as it stands.
    pub fn isUnchanged(before: Stat, after: Stat) bool {
        return before.bytes == after.bytes and before.mtime_ns == after.mtime_ns;
    }
};

pub const Vector = std.posix.iovec;

/// Completes when `wanted_bytes` have arrived, at the end of the file, or on an error.
pub const Read = struct {
    file: File,
    offset: u64,
    buffer: []u8,
    /// Less than the buffer where that was rounded up to a page.
    wanted_bytes: usize,
    done_bytes: usize = 0,
    /// What the back end's latest attempt gave.
    step_bytes: usize = 0,
    /// If there are any, the bytes go to them and not to `buffer`. None is empty, together they are
    /// as long as it, and the read uses them up.
    vectors: []Vector = &.{},
    /// Set by a remote that has had to fetch the bytes, which are then in `buffer` after all.
    has_dropped_vectors: bool = false,
    parts: []const Part = &.{},
    cost: Cost = .{},

    /// Where the next bytes go. Linux moves less than 2 GiB in one call.
    pub fn rest(read: *const Read) []u8 {
        const all = if (read.vectors.len > 0) read.vectors[0].base[0..read.vectors[0].len] else read.buffer[read.done_bytes..];
        return all[0..@min(all.len, 1 << 30)];
    }

    /// As many of the vectors as one call takes.
    pub fn restVectors(read: *const Read) []const Vector {
        return read.vectors[0..@min(read.vectors.len, std.os.linux.IOV_MAX)];
    }

    /// Moves past the bytes of the latest attempt.
    pub fn advance(read: *Read) void {
        read.done_bytes += read.step_bytes;
        var left_bytes = read.step_bytes;
        while (read.vectors.len > 0 and left_bytes >= read.vectors[0].len) : (read.vectors = read.vectors[1..]) left_bytes -= read.vectors[0].len;
        if (read.vectors.len > 0) read.vectors[0] = .{ .base = read.vectors[0].base + left_bytes, .len = read.vectors[0].len - left_bytes };
    }
};

/// Replaces a file atomically, making its folders if need be.
pub const Publish = struct {
    path: [*:0]const u8,
    pieces: []const []const u8,
    /// If given, the pieces and their list are freed with it, before the slow wait for the disk.
    owner: ?std.mem.Allocator = null,
    /// Replaces the nanoseconds of the file's mtime.
    stamp_ns: ?u32 = null,
    /// A path to note in an extended attribute, where the file system has them.
    origin: ?[:0]const u8 = null,

    pub fn release(publish: *Publish) void {
        const owner = publish.owner orelse return;
        for (publish.pieces) |piece| owner.free(piece);
        owner.free(publish.pieces);
        publish.pieces = &.{};
        publish.owner = null;
    }
};
