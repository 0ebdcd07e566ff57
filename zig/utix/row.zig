//! A row's members, as they go into an index and come out of it.

/// Tar's unit. Offsets of headers and payloads are multiples of it.
pub const tar_block_bytes = 512;

/// No offset or size is larger, so sums of a few cannot overflow.
pub const offset_max = 1 << 61;

/// Bounds what a reader fetches before a payload.
pub const header_bytes_max = 32 << 20;

/// The header blocks of a tar member, and the value that recognises them. A bare member, which is
/// a table's cell, has none: it lies at any offset, and the value recognises its payload
/// unless it is 0, as for tokens.
pub const Headers = struct { offset: u64, bytes: u32, check: u32 };

pub const Member = struct {
    /// As spelled in the shard, without the dot.
    field: []const u8,
    /// The payload follows these. For a hard link they are its target's.
    headers: Headers,
    size: u64,
    /// The CRC-32 of the whole payload, if the index has checksums.
    checksum: ?u32 = null,
    /// The CRC-32 from which that goes on.
    checksum_start: u32 = 0,
    /// A hard link's own headers.
    link: ?Headers = null,
    /// The name in `headers`, if that is not the member's own. Only the older formats store it.
    target: ?[]const u8 = null,

    pub fn payloadOffset(member: Member) u64 {
        return member.headers.offset + member.headers.bytes;
    }
};
