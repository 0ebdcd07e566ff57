//! Each operation as plain system calls, for the thread pool and for callers without a loop.

const std = @import("std");
const builtin = @import("builtin");
const linux = std.os.linux;
const Output = @import("Output.zig");
const Request = @import("Request.zig");
const mounts = @import("mounts.zig");
const sync = @import("sync.zig");

const Errno = Request.Errno;
const here = linux.AT.FDCWD;

/// A smaller file takes a few reads either way, and is more likely to be read again.
const direct_bytes_min = 4 << 20;

pub fn perform(request: *Request) void {
    request.errno = switch (request.operation) {
        .open => |*operation| open(operation.path, operation.caching, &operation.file),
        .stat => |*operation| statFile(operation.path, &operation.stat),
        .read => |*operation| read(operation, 0),
        .publish => |*operation| Output.publish(operation),
    };
}

extern "c" fn strerror(errno: c_int) [*:0]const u8;

pub fn describe(errno: Errno) []const u8 {
    return if (errno == .SPIPE) "Not a regular file" else std.mem.span(strerror(@backingInt(errno)));
}

pub fn open(path: [*:0]const u8, caching: Request.Caching, file: *Request.File) Errno {
    // Without NONBLOCK, opening a named pipe would wait for a writer.
    const result = while (true) {
        const result = linux.openat(here, path, .{ .CLOEXEC = true, .NONBLOCK = true }, 0);
        if (linux.errno(result) != .INTR) break result;
    };
    if (linux.errno(result) != .SUCCESS) return linux.errno(result);
    file.* = .{ .handle = @intCast(result), .stat = undefined };
    const errno = statAt(file.handle, "", linux.AT.EMPTY_PATH, &file.stat);
    if (errno != .SUCCESS) {
        close(file.*);
        return errno;
    }

    // Callers read ahead for themselves, knowing what they will need; the kernel would guess.
    _ = linux.fadvise(file.handle, 0, 0, linux.POSIX_FADV.RANDOM);
    const kind = mounts.kindOf(file.*);
    file.direct = caching != .keep and file.stat.bytes >= direct_bytes_min and (caching == .bypass_if_cold or kind != .other) and
        !isCached(file.*) and setDirect(file.*, true);
    file.needs_whole_pages = file.direct and kind == .other;
    // A FUSE server may have any file read directly, and does not say so.
    file.pins_pages = file.direct or kind == .fuse;
    if (file.direct) return .SUCCESS;
    _ = setDirect(file.*, false);
    file.can_try = tryByte(file.*, file.stat.bytes) != .OPNOTSUPP;
    return .SUCCESS;
}

fn tryByte(file: Request.File, offset: u64) Errno {
    var byte: [1]u8 = undefined;
    var operation: Request.Read = .{ .file = file, .offset = offset, .buffer = &byte, .wanted_bytes = 1 };
    return read(&operation, linux.RWF.NOWAIT);
}

pub fn close(file: Request.File) void {
    _ = linux.close(file.handle);
}

pub fn remove(path: [*:0]const u8) void {
    _ = linux.unlinkat(here, path, 0);
}

pub fn setDirect(file: Request.File, direct: bool) bool {
    const flags: u32 = @bitCast(linux.O{ .DIRECT = direct });
    return linux.errno(linux.fcntl(file.handle, linux.F.SETFL, flags)) == .SUCCESS;
}

/// Samples the page cache. The mapping is never touched, so it cannot fault.
fn isCached(file: Request.File) bool {
    const page_bytes = std.heap.pageSize();
    // A cached huge page may reach past the end, but not this far.
    const end = std.mem.alignForward(u64, file.stat.bytes, page_bytes) + (1 << 30);
    const address = linux.mmap(null, end + page_bytes, .{ .READ = true }, .{ .TYPE = .PRIVATE }, file.handle, 0);
    if (linux.errno(address) != .SUCCESS) return true;
    defer _ = linux.munmap(@ptrFromInt(address), end + page_bytes);
    // Of a file that we neither own nor may write to, Linux calls every page cached, even one past
    // the end. Trying to read one tells too, but may fetch it, so each opening tries others.
    const must_try = isResident(address + end);
    const sample_count = 8;
    const stride_bytes = file.stat.bytes / sample_count;
    const first_offset = if (must_try) std.hash.int(sync.clockNs()) % stride_bytes else stride_bytes / 2;
    var cached_count: usize = 0;
    for (0..sample_count) |i| {
        const offset = std.mem.alignBackward(u64, first_offset + i * stride_bytes, page_bytes);
        cached_count += @intFromBool(if (must_try) tryByte(file, offset) == .SUCCESS else isResident(address + offset));
    }
    return 2 * cached_count >= sample_count;
}

fn isResident(address: usize) bool {
    var state: [1]u8 = .{1};
    _ = linux.mincore(@ptrFromInt(address), 1, &state);
    return state[0] & 1 != 0;
}

/// Follows links. Gives EISDIR for a folder, and ESPIPE for anything else but a regular file.
pub fn statFile(path: [*:0]const u8, stat: *Request.Stat) Errno {
    return statAt(here, path, 0, stat);
}

/// The kernel's `struct stat`. Unlike `statx`, no kernel or sandbox lacks its call.
const KernelStat = extern struct {
    device: u64,
    inode: u64,
    /// x86-64 has a 64-bit count of links before the mode.
    words: [8]u32,
    bytes: u64,
    _blocks_and_atime: [4]u64,
    mtime_seconds: u64,
    mtime_ns: u64,
    _rest: [5]u64,

    const mode_index = switch (builtin.cpu.arch) {
        .x86_64 => 2,
        .aarch64 => 0,
        else => @compileError("struct stat is not known for this architecture"),
    };
};

fn statAt(folder: i32, path: [*:0]const u8, flags: u32, stat: *Request.Stat) Errno {
    var found: KernelStat = undefined;
    const errno = linux.errno(linux.syscall4(.newfstatat, @bitCast(@as(isize, folder)), @intFromPtr(path), @intFromPtr(&found), flags));
    if (errno != .SUCCESS) return errno;
    stat.* = .{
        .bytes = found.bytes,
        .mtime_ns = found.mtime_seconds *% std.time.ns_per_s +% found.mtime_ns,
        .inode = found.inode,
        .device = found.device,
    };
    const mode = found.words[KernelStat.mode_index];
    return if (linux.S.ISREG(mode)) .SUCCESS else if (linux.S.ISDIR(mode)) .ISDIR else .SPIPE;
}

/// One attempt, which sets `step_bytes`.
pub fn read(operation: *Request.Read, flags: u32) Errno {
    const rest = operation.rest();
    const offset: i64 = @intCast(operation.offset + operation.done_bytes);
    const single = [_]Request.Vector{.{ .base = rest.ptr, .len = rest.len }};
    const vectors = if (operation.vectors.len > 0) operation.restVectors() else &single;
    const handle = operation.file.handle;
    const result = if (flags != 0)
        linux.preadv2(handle, vectors.ptr, vectors.len, offset, flags)
    else if (vectors.len > 1)
        linux.preadv(handle, vectors.ptr, vectors.len, offset)
    else
        linux.pread(handle, rest.ptr, rest.len, offset);
    operation.step_bytes = if (linux.errno(result) == .SUCCESS) result else 0;
    return linux.errno(result);
}

/// As much of a file's start as it has and `buffer` holds; null if it cannot be read.
pub fn readStart(path: [*:0]const u8, buffer: []u8) ?[]u8 {
    var file: Request.File = undefined;
    if (open(path, .keep, &file) != .SUCCESS) return null;
    defer close(file);
    var operation: Request.Read = .{ .file = file, .offset = 0, .buffer = buffer, .wanted_bytes = buffer.len };
    return if (readAll(&operation) == .SUCCESS) buffer[0..operation.done_bytes] else null;
}

/// As many attempts as it takes to fill the buffer or reach the end of the file.
pub fn readAll(operation: *Request.Read) Errno {
    while (operation.done_bytes < operation.buffer.len) : (operation.advance()) switch (read(operation, 0)) {
        .SUCCESS => if (operation.step_bytes == 0) break,
        .INTR => {},
        else => |errno| return errno,
    };
    return .SUCCESS;
}

pub fn writeAll(handle: i32, bytes: []const u8) Errno {
    var rest = bytes;
    while (rest.len > 0) {
        const result = linux.write(handle, rest.ptr, rest.len);
        switch (linux.errno(result)) {
            .SUCCESS => rest = rest[result..],
            .INTR => {},
            else => |errno| return errno,
        }
    }
    return .SUCCESS;
}

/// The entries of a folder, in no particular order.
pub const Listing = struct {
    handle: i32,
    /// Set if the listing ended early.
    errno: Errno = .SUCCESS,
    buffer: [32 * 1024]u8 align(@alignOf(linux.dirent64)) = undefined,
    offset: usize = 0,
    end: usize = 0,

    pub const Entry = struct {
        name: [:0]const u8,
        /// Some file systems do not say.
        kind: enum { file, folder, link, unknown },
    };

    pub fn init(path: [*:0]const u8) Listing {
        const result = linux.openat(here, path, .{ .CLOEXEC = true, .DIRECTORY = true }, 0);
        return .{ .handle = if (linux.errno(result) == .SUCCESS) @intCast(result) else -1, .errno = linux.errno(result) };
    }

    pub fn deinit(listing: *Listing) void {
        if (listing.handle >= 0) _ = linux.close(listing.handle);
    }

    /// The name holds until the next call.
    pub fn next(listing: *Listing) ?Entry {
        while (listing.errno == .SUCCESS) {
            if (listing.offset == listing.end) {
                const result = linux.getdents64(listing.handle, &listing.buffer, listing.buffer.len);
                listing.errno = linux.errno(result);
                if (listing.errno != .SUCCESS or result == 0) break;
                listing.offset = 0;
                listing.end = result;
            }
            const entry: *const linux.dirent64 = @ptrCast(@alignCast(&listing.buffer[listing.offset]));
            const name = std.mem.span(@as([*:0]const u8, @ptrCast(&listing.buffer[listing.offset + @offsetOf(linux.dirent64, "name")])));
            listing.offset += entry.reclen;
            if (std.mem.eql(u8, name, ".") or std.mem.eql(u8, name, "..")) continue;
            return .{ .name = name, .kind = switch (entry.type) {
                linux.DT.REG => .file,
                linux.DT.DIR => .folder,
                linux.DT.LNK => .link,
                else => .unknown,
            } };
        }
        return null;
    }
};
