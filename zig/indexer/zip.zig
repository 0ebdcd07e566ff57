//! Logs the members of a zip from its directory, in the order of the file.
//!
//! It reads a payload only for a meta rule.

const std = @import("std");
const archive = @import("archive");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Reading = @import("Reading.zig");
const Unpacked = @import("Unpacked.zig");
const metadata = @import("metadata.zig");

const zip = archive.zip;
const repack = "; unpack it, and make shards with `ultar-dataloader pack`";
/// Some 30 million members.
const directory_bytes_max = 4 << 30;

/// An entry, by what it takes to sort it.
const Place = struct {
    offset: u64,
    record_offset: u64,

    fn isBefore(_: void, a: Place, b: Place) bool {
        return a.offset < b.offset;
    }
};

pub fn scan(reading: *Reading, file: *const Reading.File, extractor: *metadata.Extractor, found: *Unpacked) Reading.Error!void {
    const gpa = reading.context.gpa;
    var problem: []const u8 = "";
    const tail_offset = file.bytes() -| zip.tail_bytes;
    const tail = try reading.readRange(file, tail_offset, file.bytes());
    defer tail.deinit();
    const directory = (zip.Directory.find(tail.bytes, tail_offset, &problem) catch return reading.fail(file, null, "{s}", .{problem})) orelse
        return reading.fail(file, file.bytes(), "this zip has no directory at its end, so it is cut short or is one part of a split zip; fetch it again, or join the parts", .{});
    if (directory.bytes > directory_bytes_max) return reading.fail(file, directory.offset, "its directory is over the limit of {d} GiB" ++ repack, .{directory_bytes_max >> 30});
    const whole: Reading.Range = if (directory.offset >= tail_offset) .{
        .bytes = tail.bytes[directory.offset - tail_offset ..][0..directory.bytes],
    } else try reading.readRange(file, directory.offset, directory.offset + directory.bytes);
    defer whole.deinit();

    var places: std.ArrayList(Place) = try .initCapacity(gpa, directory.entry_count);
    defer places.deinit(gpa);
    var rest = whole.bytes;
    while (rest.len > 0) {
        const record_offset = whole.bytes.len - rest.len;
        const entry = zip.Entry.take(&rest, &problem) catch return reading.fail(file, directory.offset + record_offset, "{s}", .{problem});
        try places.append(gpa, .{ .offset = entry.offset, .record_offset = record_offset });
    }
    // Writers without zip64 let the count wrap around.
    if (places.items.len % 0x10000 != directory.entry_count % 0x10000 and directory.entry_count != 0xffff) {
        return reading.fail(file, directory.offset, "its directory has {d} entries, but should have {d}; fetch or write it again", .{ places.items.len, directory.entry_count });
    }
    std.mem.sortUnstable(Place, places.items, {}, Place.isBefore);

    const name_buffer = try gpa.create(zip.NameBuffer);
    defer gpa.destroy(name_buffer);
    for (places.items, 1..) |place, next| {
        rest = whole.bytes[place.record_offset..];
        const entry = zip.Entry.take(&rest, &problem) catch unreachable;
        const limit = @min(directory.offset, if (next < places.items.len) places.items[next].offset else directory.offset);
        try add(reading, file, extractor, found, &entry, entry.name(name_buffer), limit);
    }
    try found.log.append(gpa, .{ .member = .{ .kind = .zeros, .header_bytes = tar.block_bytes, .size = tar.block_bytes }, .check = 0 });
    found.bytes = found.log.end_offset;
    _ = reading.context.progress.covered_bytes.fetchAdd(file.bytes(), .monotonic);
}

/// `limit` is where the next member starts.
fn add(reading: *Reading, file: *const Reading.File, extractor: *metadata.Extractor, found: *Unpacked, entry: *const zip.Entry, name: []const u8, limit: u64) Reading.Error!void {
    const gpa = reading.context.gpa;
    const least = entry.offset +| zip.local_bytes +| entry.stored_name.len +| entry.packed_bytes;
    if (entry.kind == .file) if (faultOf(entry, name, least <= limit)) |fault| return reading.fail(file, entry.offset, "'{f}' {s}", .{ tar.printable(name[0..@min(name.len, 1024)]), fault });
    const member: tar.scanner.Member = .{
        .kind = switch (entry.kind) {
            inline else => |kind| @field(tar.scanner.Kind, @tagName(kind)),
        },
        .name = name,
        .header_bytes = tar.block_bytes,
        .size = if (entry.kind == .file) entry.bytes else 0,
    };
    var logged: tar.Log.Entry = .{ .member = member, .check = zip.nameCheck(entry.stored_name), .start_check = entry.checksum };
    if (entry.kind == .file) {
        // The local header's extra field may be longer than the directory's.
        const stop = @min(limit, least + 0xffff);
        const is_stored = entry.method == zip.stored_method;
        try found.entrances.append(gpa, .{ .offset = found.log.end_offset, .start = entry.offset, .stop = stop, .packed_bytes = entry.packed_bytes, .is_stored = @intFromBool(is_stored) });
        try found.log.checksums.append(gpa, entry.checksum);
        if (extractor.ruleFor(&member, found.log.end_offset)) |rule| {
            const payload = if (entry.bytes <= utix.Rules.json_bytes_max) try read(reading, file, entry, name, stop) else null;
            defer if (payload) |bytes| gpa.free(bytes);
            logged.metadata = try extractor.extract(gpa, rule, payload);
        }
    }
    try found.log.append(gpa, logged);
}

/// The cause, "; " and the remedy.
fn faultOf(entry: *const zip.Entry, name: []const u8, fits: bool) ?[]const u8 {
    const is_stored = entry.method == zip.stored_method;
    if (entry.is_encrypted) return "is encrypted" ++ repack;
    if (!is_stored and entry.method != zip.deflated_method) return "is compressed in another way than by deflate" ++ repack;
    if (name.len > tar.limits.name_bytes_max or std.mem.findScalar(u8, name, 0) != null) return "is too long for a name, or has a zero byte" ++ repack;
    if (!is_stored and entry.bytes > archive.member_bytes_max) {
        return std.fmt.comptimePrint("unpacks to over the limit of {d} GiB for a packed member", .{archive.member_bytes_max >> 30}) ++ repack;
    }
    if (!fits) return "overlaps the next member or the directory; fetch or write the zip again";
    // An empty member is never read, so its checksum is checked here.
    if (entry.bytes == 0 and entry.checksum != 0) return "is empty, but has the checksum of something; fetch or write the zip again";
    const is_possible = if (is_stored) entry.bytes == entry.packed_bytes else entry.bytes <= archive.unpackedBytesMax(entry.packed_bytes);
    return if (is_possible) null else "has sizes that cannot both be right; fetch or write the zip again";
}

/// The caller owns the result.
fn read(reading: *Reading, file: *const Reading.File, entry: *const zip.Entry, name: []const u8, stop: u64) Reading.Error![]u8 {
    const gpa = reading.context.gpa;
    const range = try reading.readRange(file, entry.offset, stop);
    defer range.deinit();
    const buffer = try gpa.alloc(u8, entry.bytes);
    errdefer gpa.free(buffer);
    if (zip.headerBytes(range.bytes[0 .. range.bytes.len - entry.packed_bytes], zip.nameCheck(entry.stored_name))) |start| {
        const stored = range.bytes[start..][0..entry.packed_bytes];
        if (entry.method == zip.stored_method) @memcpy(buffer, stored);
        const is_whole = entry.method == zip.stored_method or (try archive.inflate(stored, null, buffer)).len == buffer.len;
        if (is_whole and io.crc32.of(buffer, 0) == entry.checksum) return buffer;
    }
    return reading.fail(file, entry.offset, "'{f}', at byte {d}, is damaged; fetch or write the zip again", .{ tar.printable(name), entry.offset });
}
