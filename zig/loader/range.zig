//! A stretch of a file that a row needs, and how to tell that it is still what the index saw.

const archive = @import("archive");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Source = @import("catalog").Source;

pub const Range = struct {
    source: *const Source,
    /// Where its headers start. The payload follows them.
    offset: u64,
    header_bytes: u32 = 0,
    check_value: u32 = 0,
    size: u64,
    check: Check = .none,
    /// The CRC-32 of its payload, if the index has one.
    checksum: ?u32 = null,
    checksum_start: u32 = 0,

    pub const Check = enum(u8) {
        none,
        /// Nothing but its checksum and the size of its file.
        size,
        /// The headers hash to `check_value`.
        headers,
        /// For the older formats: the headers end with those of a member of this size, whose name
        /// hashes to `check_value`.
        name_and_size,
        /// The one header block is zeros.
        end_marker,
        /// A bare member's payload hashes to `check_value`.
        payload,
        /// The same for a chunk in a pack, whose size is not known.
        piece,
        /// The same for an inflater's state in an index.
        state,
        /// The header bytes start with a zip's local header, whose name hashes to `check_value`. The
        /// payload follows that at once, and so may start before their end.
        zip,
    };

    pub fn ofMember(source: *const Source, headers: utix.Headers, size: u64, is_legacy: bool) Range {
        return .{
            .source = source,
            .offset = headers.offset,
            .header_bytes = headers.bytes,
            .check_value = headers.check,
            .size = size,
            .check = if (is_legacy) .name_and_size else if (headers.bytes > 0) .headers else if (headers.check == 0) .size else .payload,
        };
    }

    pub fn ofEndMarker(source: *const Source, offset: u64) Range {
        return .{ .source = source, .offset = offset, .header_bytes = tar.block_bytes, .size = 0, .check = .end_marker };
    }

    pub fn end(range: *const Range) u64 {
        return range.offset + range.header_bytes + range.size;
    }

    /// `bytes` are those of the whole range.
    pub fn passes(range: *const Range, bytes: []const u8) bool {
        const headers = bytes[0..range.header_bytes];
        return switch (range.check) {
            .none, .size => true,
            .headers => tar.scanner.check(headers) == range.check_value,
            .name_and_size => range.endsWithMember(headers),
            .zip => archive.zip.headerBytes(headers, range.check_value) != null,
            .payload, .piece, .state => utix.cells.check(bytes) == range.check_value,
            .end_marker => tar.header.isZero(headers[0..tar.block_bytes]),
        };
    }

    pub fn matchesChecksum(range: *const Range, payload: []const u8) bool {
        const expected = range.checksum orelse return true;
        return io.crc32.of(payload, range.checksum_start) == expected;
    }

    /// Where the member's headers start is not known, so each block is tried, from the last.
    fn endsWithMember(range: *const Range, bytes: []const u8) bool {
        var name_buffer: tar.header.NameBuffer = undefined;
        var start = bytes.len;
        while (start >= tar.block_bytes) {
            start -= tar.block_bytes;
            const step = tar.scanner.scan(bytes[start..], &name_buffer);
            if (step != .member or step.member.kind != .file or start + step.member.header_bytes != bytes.len) continue;
            if (step.member.size == range.size and utix.legacy.nameCheck(step.member.name) == range.check_value) return true;
        }
        return false;
    }
};
