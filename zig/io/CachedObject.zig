//! An object's members in the cache on local disk, whose format is in docs/formats.md.
//!
//! A read that is all hits costs no Python. Any other goes to the host, which takes the hits through
//! `Reader`, fetches the rest, and writes the cache.

const std = @import("std");
const linux = std.os.linux;
const Request = @import("Request.zig");
const crc32 = @import("crc32.zig");
const CachedObject = @This();

id: [16]u8,
folder: []const u8,
/// Without, what the page cache lacks is a miss.
may_wait: bool = true,

const opening = "ULTARMEM\x01\x00\x00\x00";
const index_header_bytes = 48;
const region_bytes = 16 << 10;
const probe_slots = 512;

const Key = extern struct { id: [16]u8, offset: u64, bytes: u64 };
const Header = extern struct { key: Key align(1), check: u32 align(1) };
const Slot = extern struct { region_hash: u32, key_check: u32, pack: u32, offset: u32 };

comptime {
    std.debug.assert(@import("builtin").target.cpu.arch.endian() == .little and @sizeOf(Header) == 36);
}

/// From the host's description: the id, and then the folder.
pub fn of(description: []const u8) ?CachedObject {
    return if (description.len > 16) .{ .id = description[0..16].*, .folder = description[16..] } else null;
}

/// Fills the parts of a buffer that stands for the object from `offset` on, and counts them.
pub fn read(object: CachedObject, buffer: []u8, offset: u64, parts: []align(1) const Request.Part) error{Miss}!u64 {
    var reader: Reader = try .init(object);
    defer reader.deinit();
    var hit_count: u64 = 0;
    for (parts, 0..) |part, i| {
        if (part.bytes == 0 or (i > 0 and std.meta.eql(part, parts[i - 1]))) continue;
        if (part.offset < offset or (part.offset - offset) +| part.bytes > buffer.len) return error.Miss;
        try reader.read(part.offset, buffer[part.offset - offset ..][0..part.bytes]);
        hit_count += 1;
    }
    return if (hit_count == 0) error.Miss else hit_count;
}

/// Keeps the index and the latest pack open.
pub const Reader = struct {
    object: CachedObject,
    index: Index,
    pack: ?struct { number: u32, handle: i32 } = null,

    pub fn init(object: CachedObject) error{Miss}!Reader {
        var reader: Reader = .{ .object = object, .index = .{ .handle = try object.open("index", .{}), .flags = if (object.may_wait) 0 else linux.RWF.NOWAIT } };
        errdefer reader.deinit();
        try reader.index.readHeader();
        return reader;
    }

    pub fn deinit(reader: *Reader) void {
        _ = linux.close(reader.index.handle);
        if (reader.pack) |pack| _ = linux.close(pack.handle);
    }

    /// Fills `data` with the member of that size at that offset of the object.
    pub fn read(reader: *Reader, offset: u64, data: []u8) error{Miss}!void {
        const key: Key = .{ .id = reader.object.id, .offset = offset, .bytes = data.len };
        const slot = try reader.index.find(key);
        if (reader.pack == null or reader.pack.?.number != slot.pack) {
            const handle = try reader.object.open("{x:0>8}.pack", .{slot.pack});
            if (reader.pack) |last| _ = linux.close(last.handle);
            reader.pack = .{ .number = slot.pack, .handle = handle };
        }
        var header: Header = undefined;
        try readAll(reader.pack.?.handle, reader.index.flags, slot.offset, std.mem.asBytes(&header), data);
        if (!std.meta.eql(header.key, key) or header.check != crc32.of(data, slot.key_check)) return error.Miss;
    }
};

const Index = struct {
    handle: i32,
    flags: linux.kernel_rwf,
    home_count: u64 = undefined,
    /// That of the probe, which neighbouring members share.
    region: ?u64 = null,
    region_hash: u32 = undefined,
    probe: [probe_slots]Slot = undefined,

    /// Slots are only hints, so a damaged size can do no more than cause misses.
    fn readHeader(index: *Index) error{Miss}!void {
        var header: [24]u8 = undefined;
        try readAll(index.handle, index.flags, 0, &header, &.{});
        if (!std.mem.startsWith(u8, &header, opening)) return error.Miss;
        const slot_count = std.math.clamp(std.mem.readInt(u64, header[16..24], .little) / 256, probe_slots, 1 << 32);
        index.home_count = @as(u64, slot_count) - (probe_slots - 1);
    }

    fn find(index: *Index, key: Key) error{Miss}!Slot {
        const region = key.offset / region_bytes;
        if (index.region != region) {
            var digest: [32]u8 = undefined;
            std.crypto.hash.blake2.Blake2s256.hash(&(key.id ++ std.mem.toBytes(region)), &digest, .{});
            index.region = region;
            index.region_hash = std.mem.readInt(u32, digest[0..4], .little);
            const home = (index.region_hash * index.home_count) >> 32;
            // What a file that was cut short lacks counts as empty slots.
            const bytes = std.mem.asBytes(&index.probe);
            const result = linux.preadv2(index.handle, &.{.{ .base = bytes, .len = bytes.len }}, 1, @intCast(index_header_bytes + home * @sizeOf(Slot)), index.flags);
            @memset(bytes[if (linux.errno(result) == .SUCCESS) result else 0..], 0);
        }
        const key_check = crc32.of(std.mem.asBytes(&key), 0);
        for (&index.probe) |slot| if (slot.region_hash == index.region_hash and slot.key_check == key_check) return slot;
        return error.Miss;
    }
};

fn open(object: CachedObject, comptime name: []const u8, arguments: anytype) error{Miss}!i32 {
    var buffer: [linux.PATH_MAX]u8 = undefined;
    const path = std.mem.printSentinel(&buffer, "{s}/" ++ name, .{object.folder} ++ arguments, 0) catch return error.Miss;
    const result = linux.openat(linux.AT.FDCWD, path, .{ .CLOEXEC = true, .NONBLOCK = true }, 0);
    return if (linux.errno(result) == .SUCCESS) @intCast(result) else error.Miss;
}

fn readAll(handle: i32, flags: linux.kernel_rwf, offset: u64, first: []u8, second: []u8) error{Miss}!void {
    // Linux reads less than 2 GiB in one call.
    const now = second[0..@min(second.len, 1 << 30)];
    const vectors = [_]std.posix.iovec{ .{ .base = first.ptr, .len = first.len }, .{ .base = now.ptr, .len = now.len } };
    const count: usize = if (now.len == 0) 1 else 2;
    if (linux.preadv2(handle, &vectors, count, @intCast(offset), flags) != first.len + now.len) return error.Miss;
    if (now.len < second.len) try readAll(handle, flags, offset + first.len + now.len, second[0..0], second[now.len..]);
}
