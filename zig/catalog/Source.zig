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
/// Of the fields that get one name, a row gives only the first that it has. An empty name hides a field.
renames: []const Rename = &.{},
/// Its rows are joined to rows with other keys, as those of a table of file names are.
has_own_keys: bool = false,
/// A loader reads only a slice of one member of each of its rows.
is_sliced: bool = false,

pub const Rename = struct { field: []const u8, name: []const u8 };

/// Whether an index is of the rows that are expected. An older one says nothing of their payloads.
pub fn accepts(source: *const Source, header: *const utix.Header) bool {
    const rows = source.rows orelse return true;
    return rows.count == header.row_count and rows.digest == header.digest and
        (rows.payload_digest == header.payload_digest or @min(rows.payload_digest, header.payload_digest) == 0);
}

/// The name under which a row gives its member with this field, if it does.
pub inline fn nameOf(source: *const Source, block: *const utix.Block, row_index: usize, field: []const u8) ?[]const u8 {
    if (!source.wants(field)) return null;
    return if (source.renames.len == 0) field else source.newNameOf(block, row_index, field);
}

fn newNameOf(source: *const Source, block: *const utix.Block, row_index: usize, field: []const u8) ?[]const u8 {
    const place = for (source.renames, 0..) |rename, i| {
        if (std.ascii.eqlIgnoreCase(rename.field, field)) break i;
    } else return field;
    const name = source.renames[place].name;
    if (name.len == 0) return null;
    const start, const end = block.memberSpan(row_index);
    for (source.renames[0..place]) |rival| if (std.mem.eql(u8, rival.name, name)) for (start..end) |member_index| {
        if (std.ascii.eqlIgnoreCase(rival.field, block.member(member_index).field)) return null;
    };
    return name;
}

pub fn wants(source: *const Source, field: []const u8) bool {
    for (source.fields orelse return true) |wanted| if (std.ascii.eqlIgnoreCase(wanted, field)) return true;
    return false;
}
