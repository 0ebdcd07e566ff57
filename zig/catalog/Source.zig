//! A file that ranges are read from, and what is expected of it.
//!
//! Its address and its paths must stay as they are for as long as any loader uses it.

const std = @import("std");
const io = @import("io");
const utix = @import("utix");
const Source = @This();

/// Null for an index that a script has opened by itself.
path: ?[:0]const u8 = null,
index_path: ?[:0]const u8 = null,
storage: io.Storage = .{},
/// Set if `path` is a URL.
remote: ?*io.Remote = null,
/// For a shard in a store, whose `path` is only a name. It ends in a slash.
packs_folder: ?[]const u8 = null,
bytes: u64 = 0,
/// What its index said when it was first opened. The index must go on saying so.
rows: ?struct { count: u64, digest: u64, payload_digest: u64 = 0 } = null,
/// The only fields to read, if not all.
fields: ?[]const []const u8 = null,

/// Whether an index is of the rows that are expected. An older one says nothing of their payloads.
pub fn accepts(source: *const Source, header: *const utix.Header) bool {
    const rows = source.rows orelse return true;
    return rows.count == header.row_count and rows.digest == header.digest and
        (rows.payload_digest == header.payload_digest or @min(rows.payload_digest, header.payload_digest) == 0);
}

pub fn wants(source: *const Source, field: []const u8) bool {
    for (source.fields orelse return true) |wanted| if (std.ascii.eqlIgnoreCase(wanted, field)) return true;
    return false;
}
