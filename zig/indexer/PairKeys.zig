//! The fields and the keys of a token pair: from its `.keys`, or else `tok` and its documents' numbers.

const std = @import("std");
const tar = @import("tar");
const Input = @import("Input.zig");
const Reading = @import("Reading.zig");

const PairKeys = @This();

arena: std.mem.Allocator,
reading: *Reading,
input: ?Input,
stem: []const u8,
/// The first has the `.idx`'s dtype.
fields: std.ArrayList(Field) = .empty,
sums: std.EnumArray(Summed, ?u32) = .initFill(null),
buffer: []u8,

const field_count_max = 64;
const line_bytes_max = 1 << 20;
const first_line = "ultar-keys 1";

pub const Field = struct { name: []const u8, dtype: Dtype };
pub const Summed = enum { idx, bin };

pub const Dtype = enum {
    bool,
    uint8,
    int8,
    uint16,
    int16,
    float16,
    uint32,
    int32,
    float32,
    uint64,
    int64,
    float64,

    pub fn bytes(dtype: Dtype) u64 {
        return switch (dtype) {
            .bool, .uint8, .int8 => 1,
            .uint16, .int16, .float16 => 2,
            .uint32, .int32, .float32 => 4,
            .uint64, .int64, .float64 => 8,
        };
    }
};

pub fn init(arena: std.mem.Allocator, reading: *Reading, file: ?*const Reading.File, stem: []const u8, dtype: Dtype) error{OutOfMemory}!PairKeys {
    var keys: PairKeys = .{
        .arena = arena,
        .reading = reading,
        .input = if (file) |present| .init(reading, present, 0, present.bytes()) else null,
        .stem = stem,
        .buffer = try arena.alloc(u8, line_bytes_max),
    };
    try keys.fields.append(arena, .{ .name = "tok", .dtype = dtype });
    return keys;
}

pub fn deinit(keys: *PairKeys) void {
    if (keys.input) |*input| input.deinit();
}

/// Call it once, when the value no longer moves.
pub fn readHead(keys: *PairKeys) Reading.Error!void {
    const input = if (keys.input) |*present| present else return;
    const first = try input.line(keys.buffer) orelse "";
    if (!std.mem.eql(u8, first, first_line)) {
        const is_newer = std.mem.startsWith(u8, first, "ultar-keys ") and !std.mem.startsWith(u8, first, first_line ++ "\r");
        if (is_newer) return keys.reading.fail(input.file, 0, "it is of a newer format; upgrade Ultar", .{});
        return keys.fail("it does not start with the line '" ++ first_line ++ "'");
    }
    const dtype = keys.fields.pop().?.dtype;
    while (true) {
        const line = try input.line(keys.buffer) orelse return keys.fail("its head is cut short");
        if (line.len == 0) break;
        const word, const rest = std.mem.cutScalar(u8, line, ' ') orelse continue;
        if (std.meta.stringToEnum(Summed, word)) |which| {
            keys.sums.set(which, std.fmt.parseInt(u32, rest, 16) catch return keys.fail("a checksum is no number"));
        } else if (std.mem.eql(u8, word, "field")) try keys.addField(rest);
    }
    if (keys.fields.items.len == 0 or keys.fields.items[0].dtype != dtype) return keys.fail("its first field does not have the dtype of the .idx");
}

fn addField(keys: *PairKeys, text: []const u8) Reading.Error!void {
    const name, const dtype = std.mem.cutScalar(u8, text, ' ') orelse .{ "", "" };
    var is_sound = isName(name) and keys.fields.items.len < field_count_max and !std.mem.startsWith(u8, name, "__");
    for (keys.fields.items) |field| is_sound = is_sound and !std.ascii.eqlIgnoreCase(field.name, name);
    const known = std.meta.stringToEnum(Dtype, dtype);
    if (!is_sound or known == null) return keys.fail("a field lacks a name of its own or a known dtype");
    try keys.fields.append(keys.arena, .{ .name = try keys.arena.dupe(u8, name), .dtype = known.? });
}

/// Reads the file, if the head has its checksum.
pub fn requireSum(keys: *PairKeys, which: Summed, file: *const Reading.File) Reading.Error!void {
    const expected = keys.sums.get(which) orelse return;
    var input: Input = .init(keys.reading, file, 0, file.bytes());
    defer input.deinit();
    if (try input.sum(file.bytes(), 0) == expected) return;
    return keys.reading.fail(file, null, "it fails the checksum that its .keys has, so it is damaged or of another pair; fetch or write all three files again", .{});
}

/// It is valid until the next call.
pub fn next(keys: *PairKeys, number: u64) Reading.Error![]const u8 {
    const input = if (keys.input) |*present| present else return std.mem.print(keys.buffer, "{s}/{d}", .{ keys.stem, number }) catch error.OutOfMemory;
    const key = try input.line(keys.buffer) orelse return keys.fail("it has fewer keys than there are documents");
    return if (isName(key)) key else keys.fail("a key is empty, too long or has a zero byte");
}

pub fn finish(keys: *PairKeys) Reading.Error!void {
    if (keys.input) |input| if (input.position < input.end) return keys.fail("it has more keys than there are documents");
}

fn isName(text: []const u8) bool {
    return text.len > 0 and text.len <= tar.limits.name_bytes_max and std.mem.findScalar(u8, text, 0) == null;
}

fn fail(keys: *PairKeys, comptime cause: []const u8) error{Failed} {
    const input = &keys.input.?;
    return keys.reading.fail(input.file, input.position, "at byte {d}, " ++ cause ++ "; fetch or write it again", .{input.position});
}
