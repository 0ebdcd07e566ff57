//! The two kinds of column. Both give any item in constant time, straight from the file's bytes.

const std = @import("std");
const Allocator = std.mem.Allocator;
const msgpack = @import("msgpack.zig");

/// `[count, base, bin]`: each number less the least, in the fewest of 0, 1, 2, 4 or 8 bytes.
pub const Numbers = struct {
    base: u64,
    data: [*]const u8,
    count: u32,
    width: u8,

    pub const Builder = std.ArrayList(u64);

    /// Stands in for a column that a file lacks.
    pub fn zeros(count: u32) Numbers {
        return .{ .base = 0, .data = "", .count = count, .width = 0 };
    }

    pub fn encode(encoder: msgpack.Encoder, builder: Builder) Allocator.Error!void {
        const values = builder.items;
        const base, const most = if (values.len == 0) .{ 0, 0 } else boundsOf(values);
        const width: usize = if (most == base) 0 else std.math.ceilPowerOfTwoAssert(usize, (71 - @clz(most - base)) / 8);
        try encoder.array(3);
        try encoder.uint(values.len);
        try encoder.uint(base);
        try encoder.binHead(values.len * width);
        const data = try encoder.out.addManyAsSlice(encoder.gpa, values.len * width);
        inline for (.{ u8, u16, u32, u64 }) |T| if (width == @sizeOf(T)) for (values, 0..) |value, i| {
            std.mem.writeInt(T, data[i * @sizeOf(T) ..][0..@sizeOf(T)], @intCast(value - base), .little);
        };
    }

    /// Half of a block's columns are constant, which the baseline CPU sees sooner than it compares.
    fn boundsOf(values: []const u64) struct { u64, u64 } {
        var differences = values[0] ^ values[values.len - 1];
        if (differences == 0) for (values) |value| {
            differences |= value ^ values[0];
        };
        return if (differences == 0) .{ values[0], values[0] } else std.mem.minMax(u64, values);
    }

    pub fn decode(decoder: *msgpack.Decoder) msgpack.Error!Numbers {
        if (try decoder.expect(.array) != 3) return error.Damaged;
        const count = std.math.cast(u32, try decoder.expect(.uint)) orelse return error.Damaged;
        const base = try decoder.expect(.uint);
        const data = try decoder.expect(.text);
        for ([_]u8{ 0, 1, 2, 4, 8 }) |width| {
            if (data.len == @as(u64, count) * width) return .{ .base = base, .data = data.ptr, .count = count, .width = width };
        }
        return error.Damaged;
    }

    /// Saturates, so that an absurd value fails `isAtMost` and does not wrap around to pass it.
    pub inline fn get(numbers: *const Numbers, index: usize) u64 {
        std.debug.assert(index < numbers.count);
        return numbers.base +| switch (numbers.width) {
            0 => 0,
            inline 1, 2, 4, 8 => |width| @as(u64, std.mem.readInt(@Int(.unsigned, 8 * width), numbers.data[index * width ..][0..width], .little)),
            else => unreachable,
        };
    }

    pub inline fn prefetch(numbers: *const Numbers, index: usize) void {
        @prefetch(numbers.data + index * numbers.width, .{});
    }

    pub fn isAtMost(numbers: *const Numbers, limit: u64) bool {
        if (numbers.width < 8 and numbers.base +| (@as(u64, 1) << @intCast(8 * numbers.width)) - 1 <= limit) return true;
        return numbers.count == 0 or numbers.base +| numbers.survey().most <= limit;
    }

    /// Of the stored numbers, without their base. Every block that is read passes through here.
    fn survey(numbers: *const Numbers) struct { most: u64 = 0, ascends: bool = true } {
        switch (numbers.width) {
            inline 1, 2, 4, 8 => |width| {
                const T = @Int(.unsigned, 8 * width);
                const lane_count = 16 / width;
                const Lanes = @Vector(lane_count, T);
                const items = @as([*]align(1) const T, @ptrCast(numbers.data))[0..numbers.count];
                var mosts: Lanes = @splat(0);
                var falls: Lanes = @splat(0);
                var i: usize = 1;
                while (i + lane_count <= items.len) : (i += lane_count) {
                    const these: Lanes = items[i..][0..lane_count].*;
                    const those: Lanes = items[i - 1 ..][0..lane_count].*;
                    mosts = @max(mosts, these);
                    falls |= those -| these;
                }
                var most = @max(items[0], @reduce(.Max, mosts));
                var fall = @reduce(.Or, falls);
                for (items[i..], items[i - 1 .. items.len - 1]) |this, that| {
                    most = @max(most, this);
                    fall |= that -| this;
                }
                return .{ .most = most, .ascends = fall == 0 };
            },
            else => return .{},
        }
    }

    /// For a column that holds where each of a list of items ends: the start and end of one.
    pub inline fn span(ends: *const Numbers, index: usize) struct { usize, usize } {
        return .{ if (index == 0) 0 else ends.get(index - 1), ends.get(index) };
    }

    /// Whether the column is such a list of ends, which together cover `total`.
    pub fn partitions(ends: *const Numbers, total: u64) bool {
        if (ends.width == 0) return total == if (ends.count == 0) 0 else ends.base;
        return ends.survey().ascends and ends.get(ends.count - 1) == total;
    }
};

/// `[ends, bin]`: byte strings laid end to end, and the numbers at which they end.
pub const Texts = struct {
    ends: Numbers,
    bytes: []const u8,

    pub const Builder = struct {
        ends: Numbers.Builder = .empty,
        bytes: std.ArrayList(u8) = .empty,

        pub const empty: Builder = .{};

        pub fn deinit(builder: *Builder, gpa: Allocator) void {
            builder.ends.deinit(gpa);
            builder.bytes.deinit(gpa);
        }

        pub fn clearRetainingCapacity(builder: *Builder) void {
            builder.ends.items.len = 0;
            builder.bytes.items.len = 0;
        }

        pub fn append(builder: *Builder, gpa: Allocator, text: []const u8) Allocator.Error!void {
            try builder.bytes.appendSlice(gpa, text);
            try builder.ends.append(gpa, builder.bytes.items.len);
        }

        pub fn get(builder: *const Builder, index: usize) []const u8 {
            return builder.bytes.items[if (index == 0) 0 else builder.ends.items[index - 1]..builder.ends.items[index]];
        }
    };

    pub fn encode(encoder: msgpack.Encoder, builder: Builder) Allocator.Error!void {
        try encoder.array(2);
        try Numbers.encode(encoder, builder.ends);
        try encoder.bin(builder.bytes.items);
    }

    pub fn decode(decoder: *msgpack.Decoder) msgpack.Error!Texts {
        if (try decoder.expect(.array) != 2) return error.Damaged;
        const texts: Texts = .{ .ends = try .decode(decoder), .bytes = try decoder.expect(.text) };
        return if (texts.ends.partitions(texts.bytes.len)) texts else error.Damaged;
    }

    pub inline fn get(texts: *const Texts, index: usize) []const u8 {
        const start, const end = texts.ends.span(index);
        return texts.bytes[start..end];
    }
};

/// Encodes `builders` as a map with the names and kinds of the fields of `Table`.
pub fn encodeTable(comptime Table: type, encoder: msgpack.Encoder, builders: *const Builders(Table)) Allocator.Error!void {
    const info = @typeInfo(Table).@"struct";
    try encoder.map(info.field_names.len);
    inline for (info.field_names, info.field_types) |name, Column| {
        try encoder.text(name);
        try Column.encode(encoder, @field(builders, name));
    }
}

pub fn decodeTable(comptime Table: type, decoder: *msgpack.Decoder) msgpack.Error!Table {
    const info = @typeInfo(Table).@"struct";
    if (try decoder.expect(.map) != info.field_names.len) return error.Damaged;
    var table: Table = undefined;
    inline for (info.field_names, info.field_types) |name, Column| {
        try decoder.expectKey(name);
        @field(table, name) = try Column.decode(decoder);
    }
    return table;
}

/// A struct with a builder, empty by default, for each column of `Table`.
pub fn Builders(comptime Table: type) type {
    const info = @typeInfo(Table).@"struct";
    var types: [info.field_names.len]type = undefined;
    var attributes: [types.len]std.lang.Type.Struct.FieldAttributes = undefined;
    for (info.field_types, &types, &attributes) |Column, *Builder, *attribute| {
        Builder.* = Column.Builder;
        attribute.* = .{ .default_value_ptr = &Column.Builder.empty };
    }
    return @Struct(.auto, null, info.field_names, &types, &attributes);
}

pub fn deinitBuilders(gpa: Allocator, builders: anytype) void {
    inline for (@typeInfo(@TypeOf(builders.*)).@"struct".field_names) |name| @field(builders, name).deinit(gpa);
}

pub fn clearBuilders(builders: anytype) void {
    inline for (@typeInfo(@TypeOf(builders.*)).@"struct".field_names) |name| @field(builders, name).clearRetainingCapacity();
}

test "a fall or a large number is found wherever it is, in every width" {
    inline for (.{ u8, u16, u32, u64 }) |T| for (1..40) |count| for (0..count) |place| {
        var items: [40]T = @splat(5);
        const numbers: Numbers = .{ .base = 10, .data = @ptrCast(&items), .count = @intCast(count), .width = @sizeOf(T) };
        try std.testing.expect(numbers.isAtMost(15) and numbers.partitions(15));
        items[place] = 6;
        try std.testing.expect(!numbers.isAtMost(15));
        try std.testing.expectEqual(place == count - 1, numbers.partitions(numbers.get(count - 1)));
    };
}
