//! The list of a folder's indexed shards, which spares a reader opening every index.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Header = @import("Header.zig");
const column = @import("column.zig");
const row = @import("row.zig");
const sheet = @import("sheet.zig");
const Manifest = @This();

shards: Shards,

pub const file_name = "ultar.manifest";
const kind: sheet.Kind = .{ .format = "utix-manifest", .version = 1 };

const Shards = struct {
    /// Relative to the folder, in ascending order.
    name: column.Texts,
    bytes: column.Numbers,
    row_count: column.Numbers,
    digest: column.Numbers,
};

/// What identifies one shard's rows. `ultar_facts` in ultar.h.
pub const Facts = extern struct { bytes: u64, row_count: u64, digest: u64 };

pub const Builder = struct {
    columns: column.Builders(Shards) = .{},

    pub fn deinit(builder: *Builder, gpa: Allocator) void {
        column.deinitBuilders(gpa, &builder.columns);
    }

    /// Names must come in ascending order.
    pub fn add(builder: *Builder, gpa: Allocator, name: []const u8, facts: Facts) Allocator.Error!void {
        try builder.columns.name.append(gpa, name);
        inline for (@typeInfo(Facts).@"struct".field_names) |field| {
            try @field(builder.columns, field).append(gpa, @field(facts, field));
        }
    }

    /// The caller owns the result.
    pub fn encode(builder: *const Builder, gpa: Allocator) Allocator.Error![]u8 {
        return sheet.encode(Shards, gpa, kind, &builder.columns);
    }
};

/// The manifest points into `bytes`.
pub fn decode(bytes: []const u8) Header.DecodeError!Manifest {
    const shards = try sheet.decode(Shards, kind, bytes);
    const count = shards.name.ends.count;
    const is_sound = count <= bytes.len and
        shards.bytes.count == count and shards.row_count.count == count and shards.digest.count == count and
        shards.row_count.isAtMost(row.offset_max);
    return if (is_sound) .{ .shards = shards } else error.Damaged;
}

pub fn find(manifest: *const Manifest, name: []const u8) ?Facts {
    const shards = &manifest.shards;
    var low: usize = 0;
    var high: usize = shards.name.ends.count;
    while (low < high) {
        const i = low + (high - low) / 2;
        switch (std.mem.order(u8, name, shards.name.get(i))) {
            .lt => high = i,
            .gt => low = i + 1,
            .eq => return .{ .bytes = shards.bytes.get(i), .row_count = shards.row_count.get(i), .digest = shards.digest.get(i) },
        }
    }
    return null;
}
