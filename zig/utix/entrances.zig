//! Where in a packed shard's file the payloads can be reached.
//!
//! The members of such a shard have the offsets of a plain tar. A block lists the entrances that its
//! members need: the last before each, and those within it.

const std = @import("std");
const column = @import("column.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");

pub const Entrance = struct {
    /// In the plain tar.
    offset: u64,
    /// The range of the file that holds all up to the next entrance.
    start: u64,
    stop: u64,
    /// For zip, those of the payload. For gzip, those of the inflater's state.
    packed_bytes: u64,
    is_stored: u64 = 0,
    /// Counted back from the summary, before which the states lie.
    state_distance: u64 = 0,
    state_check: u64 = 0,
};

const names = @typeInfo(Entrance).@"struct".field_names;
const Columns = @Struct(.auto, null, names, &@splat(column.Numbers), &@splat(.{}));

/// A block's, which point into its bytes.
pub const Table = struct {
    columns: Columns,

    pub fn decode(bytes: []const u8) msgpack.Error!Table {
        var decoder: msgpack.Decoder = .{ .rest = bytes };
        const columns = try column.decodeTable(Columns, &decoder);
        inline for (names) |name| if (@field(columns, name).count != columns.offset.count) return error.Damaged;
        return .{ .columns = columns };
    }

    /// The last that is not past the offset.
    pub fn before(table: *const Table, offset: u64) msgpack.Error!Entrance {
        var low: usize = 0;
        var high: usize = table.columns.offset.count;
        while (low < high) {
            const middle = low + (high - low) / 2;
            if (table.columns.offset.get(middle) <= offset) low = middle + 1 else high = middle;
        }
        if (low == 0) return error.Damaged;
        var found: Entrance = undefined;
        inline for (names) |name| @field(found, name) = @field(table.columns, name).get(low - 1);
        return if (found.offset <= offset and found.start <= found.stop and found.stop <= row.offset_max) found else error.Damaged;
    }
};

/// Gathers those of one block after the other.
pub const Builder = struct {
    /// All of the shard's, in order.
    all: []const Entrance = &.{},
    /// Their states, in the same order.
    states: []const u8 = &.{},
    wanted: std.ArrayList(usize) = .empty,

    pub fn deinit(builder: *Builder, gpa: std.mem.Allocator) void {
        builder.wanted.deinit(gpa);
    }

    pub fn add(builder: *Builder, gpa: std.mem.Allocator, member: *const row.Member) error{OutOfMemory}!void {
        var i = std.sort.partitionPoint(Entrance, builder.all, member.payloadOffset(), struct {
            fn isBefore(offset: u64, entrance: Entrance) bool {
                return entrance.offset <= offset;
            }
        }.isBefore) - 1;
        while (i < builder.all.len and builder.all[i].offset < member.payloadOffset() + member.size) : (i += 1) {
            if (builder.wanted.last() != i) try builder.wanted.append(gpa, i);
        }
    }

    pub fn encode(builder: *Builder, encoder: msgpack.Encoder) error{OutOfMemory}!void {
        var columns: column.Builders(Columns) = .{};
        defer column.deinitBuilders(encoder.gpa, &columns);
        const wanted = builder.wanted.items;
        std.mem.sortUnstable(usize, wanted, {}, std.sort.asc(usize));
        for (wanted, 0..) |i, place| if (place == 0 or wanted[place - 1] != i) {
            inline for (names) |name| try @field(columns, name).append(encoder.gpa, @field(builder.all[i], name));
        };
        try column.encodeTable(Columns, encoder, &columns);
        builder.wanted.items.len = 0;
    }
};
