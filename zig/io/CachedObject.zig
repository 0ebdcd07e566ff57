//! An object's members in the cache on local disk, whose format `storage/disk_cache/` defines.
//!
//! A read that is all hits costs no Python. The host writes the cache, and serves reads that it has a
//! part of: it takes the hits through `Reader`, and fetches the rest.

const std = @import("std");
const linux = std.os.linux;
const Request = @import("Request.zig");
const crc32 = @import("crc32.zig");
const CachedObject = @This();

const Part = Request.Part;
const Vector = Request.Vector;

id: [16]u8,
folder: []const u8,

const opening = "ULTARMEM\x01\x00\x00\x00";
const index_header_bytes = 48;
const region_bytes = 16 << 10;
const probe_slots = 512;

/// A member takes the first free slot, so the rest of a probe is seldom needed.
const first_probe_slots = 64;

/// Members that were fetched together lie together. Reading this much on a guess costs less than
/// looking one up.
const guessed_bytes_max = 8 << 10;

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

/// Keeps the index and the latest pack open until `close`. That should be soon, as files are deleted
/// to make room.
pub const Reader = struct {
    /// Without, what the page cache lacks is a miss.
    may_wait: bool = true,
    folder: []const u8 = "",
    index: ?Index = null,
    pack: ?struct { number: u32, handle: i32 } = null,

    /// It may be used again afterwards.
    pub fn close(reader: *Reader) void {
        if (reader.index) |index| _ = linux.close(index.handle);
        if (reader.pack) |pack| _ = linux.close(pack.handle);
        reader.* = .{ .may_wait = reader.may_wait };
    }

    /// Fills the parts of memory that stands for the object from `offset` on, and counts them.
    pub fn readParts(reader: *Reader, object: CachedObject, memory: []const Vector, offset: u64, parts: []align(1) const Part) error{Miss}!u64 {
        var target: Target = .{ .vectors = memory, .offset = offset };
        var hit_count: u64 = 0;
        var filled_end: u64 = 0;
        var i: usize = 0;
        while (i < parts.len) {
            if (parts[i].bytes == 0 or (i > 0 and std.meta.eql(parts[i], parts[i - 1]))) {
                i += 1;
                continue;
            }
            target.skipTo(parts[i].offset);
            var run: Run = .{};
            try run.add(target, parts[i]);
            // A wrong guess must not spoil what has been read.
            var end = @max(filled_end, parts[i].offset + parts[i].bytes);
            for (parts[i + 1 ..]) |part| {
                if (part.bytes == 0 or part.offset < end or run.bytes - parts[i].bytes +| part.bytes > guessed_bytes_max) break;
                run.add(target, part) catch break;
                end = part.offset + part.bytes;
            }
            const count = try reader.readRun(object, &run);
            for (parts[i..][0..count]) |part| filled_end = @max(filled_end, part.offset + part.bytes);
            hit_count += count;
            i += count;
        }
        return if (hit_count == 0) error.Miss else hit_count;
    }

    /// Fills `data` with the member of that size at that offset of the object.
    pub fn read(reader: *Reader, object: CachedObject, offset: u64, data: []u8) error{Miss}!void {
        var run: Run = .{};
        try run.add(.{ .vectors = &.{.{ .base = data.ptr, .len = data.len }}, .offset = offset }, .{ .offset = offset, .bytes = data.len });
        _ = try reader.readRun(object, &run);
    }

    /// Whether the index has a slot for the member. Its pack may be gone.
    pub fn lists(reader: *Reader, object: CachedObject, part: Part) bool {
        return reader.find(object, part) != error.Miss;
    }

    fn find(reader: *Reader, object: CachedObject, part: Part) error{Miss}!Slot {
        if (!std.mem.eql(u8, reader.folder, object.folder)) reader.close();
        if (reader.index == null) {
            reader.folder = object.folder;
            reader.index = try .init(try object.open("index", .{}), if (reader.may_wait) 0 else linux.RWF.NOWAIT);
        }
        return reader.index.?.find(object.keyOf(part));
    }

    /// Returns how many of its members, from the first on, have come sound. That is at least one.
    fn readRun(reader: *Reader, object: CachedObject, run: *Run) error{Miss}!usize {
        const slot = try reader.find(object, run.members[0].part);
        if (reader.pack == null or reader.pack.?.number != slot.pack) {
            const handle = try object.open("{x:0>8}.pack", .{slot.pack});
            if (reader.pack) |last| _ = linux.close(last.handle);
            reader.pack = .{ .number = slot.pack, .handle = handle };
        }
        var left_bytes = readVectors(reader.pack.?.handle, reader.index.?.flags, slot.offset, run.vectors[0..run.vector_count]);
        for (run.members[0..run.member_count], 0..) |*member, count| {
            const key = object.keyOf(member.part);
            const is_there = left_bytes >= @sizeOf(Header) + key.bytes and std.meta.eql(member.header.key, key);
            if (!is_there or member.header.check != checkOf(key, member.data)) return if (count == 0) error.Miss else count;
            left_bytes -= @sizeOf(Header) + key.bytes;
        }
        return run.member_count;
    }
};

/// Memory that stands for an object from `offset` on.
const Target = struct {
    vectors: []const Vector,
    offset: u64,

    /// With several vectors, parts come in their order.
    fn skipTo(target: *Target, offset: u64) void {
        while (target.vectors.len > 1 and target.offset + target.vectors[0].len <= offset) : (target.vectors = target.vectors[1..]) target.offset += target.vectors[0].len;
    }
};

/// Members that are read with one call, as records that follow one another. It must not move.
const Run = struct {
    members: [8]struct { part: Part, header: Header, data: []const Vector } = undefined,
    member_count: usize = 0,
    vectors: [32]Vector = undefined,
    vector_count: usize = 0,
    bytes: u64 = 0,

    /// It stays as it was if the part is not within the target, or there is no room.
    fn add(run: *Run, target: Target, part: Part) error{Miss}!void {
        if (run.member_count == run.members.len or part.offset < target.offset) return error.Miss;
        const member = &run.members[run.member_count];
        var added: std.ArrayList(Vector) = .initBuffer(run.vectors[run.vector_count..]);
        added.appendBounded(.{ .base = std.mem.asBytes(&member.header), .len = @sizeOf(Header) }) catch return error.Miss;
        var skipped_bytes, var left_bytes = .{ part.offset - target.offset, part.bytes };
        for (target.vectors) |vector| {
            if (left_bytes == 0) break;
            const bytes = @min(left_bytes, vector.len -| skipped_bytes);
            if (bytes > 0) added.appendBounded(.{ .base = vector.base + skipped_bytes, .len = bytes }) catch return error.Miss;
            skipped_bytes -|= vector.len;
            left_bytes -= bytes;
        }
        if (left_bytes > 0) return error.Miss;
        member.part = part;
        member.data = added.items[1..];
        run.member_count += 1;
        run.vector_count += added.items.len;
        run.bytes += part.bytes;
    }
};

const Index = struct {
    handle: i32,
    flags: linux.kernel_rwf,
    home_count: u64,

    /// Takes over the handle. Slots are only hints, so a damaged size can do no more than cause misses.
    fn init(handle: i32, flags: linux.kernel_rwf) error{Miss}!Index {
        errdefer _ = linux.close(handle);
        var header: [24]u8 = undefined;
        if (readVectors(handle, flags, 0, &.{.{ .base = &header, .len = header.len }}) < header.len or !std.mem.startsWith(u8, &header, opening)) return error.Miss;
        const slot_count = std.math.clamp(std.mem.readInt(u64, header[16..24], .little) / 256, probe_slots, 1 << 32);
        return .{ .handle = handle, .flags = flags, .home_count = @as(u64, slot_count) - (probe_slots - 1) };
    }

    fn find(index: Index, key: Key) error{Miss}!Slot {
        var digest: [32]u8 = undefined;
        std.crypto.hash.blake2.Blake2s256.hash(&(key.id ++ std.mem.toBytes(key.offset / region_bytes)), &digest, .{});
        const region_hash = std.mem.readInt(u32, digest[0..4], .little);
        const home = (region_hash * index.home_count) >> 32;
        const key_check = checkOf(key, &.{});
        inline for (.{ .{ 0, first_probe_slots }, .{ first_probe_slots, probe_slots } }) |bounds| {
            var slots: [bounds[1] - bounds[0]]Slot = undefined;
            const offset = index_header_bytes + (home + bounds[0]) * @sizeOf(Slot);
            const bytes = readVectors(index.handle, index.flags, offset, &.{.{ .base = std.mem.asBytes(&slots), .len = @sizeOf(@TypeOf(slots)) }});
            for (slots[0 .. bytes / @sizeOf(Slot)]) |slot| if (slot.region_hash == region_hash and slot.key_check == key_check) return slot;
        }
        return error.Miss;
    }
};

fn keyOf(object: CachedObject, part: Part) Key {
    return .{ .id = object.id, .offset = part.offset, .bytes = part.bytes };
}

fn checkOf(key: Key, data: []const Vector) u32 {
    var check = crc32.of(std.mem.asBytes(&key), 0);
    for (data) |vector| check = crc32.of(vector.base[0..vector.len], check);
    return check;
}

fn open(object: CachedObject, comptime name: []const u8, arguments: anytype) error{Miss}!i32 {
    var buffer: [linux.PATH_MAX]u8 = undefined;
    const path = std.mem.printSentinel(&buffer, "{s}/" ++ name, .{object.folder} ++ arguments, 0) catch return error.Miss;
    const result = linux.openat(linux.AT.FDCWD, path, .{ .CLOEXEC = true, .NONBLOCK = true }, 0);
    return if (linux.errno(result) == .SUCCESS) @intCast(result) else error.Miss;
}

/// Returns how many bytes have come before the file's end, or an error.
fn readVectors(handle: i32, flags: linux.kernel_rwf, offset: u64, vectors: []const Vector) u64 {
    const result = linux.preadv2(handle, vectors.ptr, vectors.len, @intCast(offset), flags);
    if (linux.errno(result) != .SUCCESS) return 0;
    // Linux reads less than 2 GiB in one call.
    if (result < 1 << 30) return result;
    var skipped_bytes = result;
    for (vectors, 1..) |vector, next| {
        if (skipped_bytes < vector.len) {
            const more = readVectors(handle, flags, offset + result, &.{.{ .base = vector.base + skipped_bytes, .len = vector.len - skipped_bytes }});
            return result + more + if (skipped_bytes + more < vector.len) 0 else readVectors(handle, flags, offset + result + more, vectors[next..]);
        }
        skipped_bytes -= vector.len;
    }
    return result;
}
