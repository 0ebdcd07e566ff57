//! The list of a folder's indexed shards, which spares a reader opening every index.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Header = @import("Header.zig");
const column = @import("column.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");
const sheet = @import("sheet.zig");
const Manifest = @This();

shards: Shards,

pub const file_name = "ultar.manifest";
const kind: sheet.Kind = .{ .format = "utix-manifest", .version = 2 };

const Shards = struct {
    /// Relative to the folder, in ascending order.
    name: column.Texts,
    bytes: column.Numbers,
    row_count: column.Numbers,
    digest: column.Numbers,
    payload_digest: column.Numbers,
    may_be_cut: column.Numbers,
    key_rule: column.Numbers,
};

const ShardsOfVersion1 = struct { name: column.Texts, bytes: column.Numbers, row_count: column.Numbers, digest: column.Numbers };

/// What a reader must know of a shard before it opens its index, as in `Header`. `ultar_facts` in ultar.h.
pub const Facts = extern struct {
    bytes: u64,
    row_count: u64,
    digest: u64,
    payload_digest: u64 = 0,
    may_be_cut: u64 = 0,
    key_rule: u64 = 0,

    pub fn of(header: *const Header) Facts {
        return .{
            .bytes = header.shard_bytes,
            .row_count = header.row_count,
            .digest = header.digest,
            .payload_digest = header.payload_digest,
            .may_be_cut = header.may_be_cut,
            .key_rule = header.key_rule,
        };
    }
};

const fact_names = @typeInfo(Facts).@"struct".field_names;

pub const Builder = struct {
    columns: column.Builders(Shards) = .{},

    pub fn deinit(builder: *Builder, gpa: Allocator) void {
        column.deinitBuilders(gpa, &builder.columns);
    }

    /// Names must come in ascending order.
    pub fn add(builder: *Builder, gpa: Allocator, name: []const u8, facts: Facts) Allocator.Error!void {
        try builder.columns.name.append(gpa, name);
        inline for (fact_names) |field| try @field(builder.columns, field).append(gpa, @field(facts, field));
    }

    /// The caller owns the result.
    pub fn encode(builder: *const Builder, gpa: Allocator) Allocator.Error![]u8 {
        return sheet.encode(Shards, gpa, kind, &builder.columns);
    }
};

/// The manifest points into `bytes`.
pub fn decode(bytes: []const u8) Header.DecodeError!Manifest {
    var start: msgpack.Decoder = .{ .rest = bytes };
    const shards: Shards = if (try Header.readVersion(&start, kind.format, kind.version) > 1) try sheet.decode(Shards, kind, bytes) else shards: {
        const old = try sheet.decode(ShardsOfVersion1, .{ .format = kind.format, .version = 1 }, bytes);
        const unknown: column.Numbers = .zeros(old.name.ends.count);
        break :shards .{ .name = old.name, .bytes = old.bytes, .row_count = old.row_count, .digest = old.digest, .payload_digest = unknown, .may_be_cut = unknown, .key_rule = unknown };
    };
    const count = shards.name.ends.count;
    inline for (fact_names) |name| if (@field(shards, name).count != count) return error.Damaged;
    return if (count <= bytes.len and shards.row_count.isAtMost(row.offset_max)) .{ .shards = shards } else error.Damaged;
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
            .eq => {
                var facts: Facts = undefined;
                inline for (fact_names) |field| @field(facts, field) = @field(shards, field).get(i);
                return facts;
            },
        }
    }
    return null;
}

/// Whatever their versions.
pub fn saysTheSameAs(manifest: *const Manifest, other: *const Manifest) bool {
    const names = &other.shards.name;
    if (manifest.shards.name.ends.count != names.ends.count) return false;
    for (0..names.ends.count) |i| {
        if (!std.mem.eql(u8, manifest.shards.name.get(i), names.get(i))) return false;
        inline for (fact_names) |field| if (@field(manifest.shards, field).get(i) != @field(other.shards, field).get(i)) return false;
    }
    return true;
}
