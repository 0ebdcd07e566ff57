//! The fields of one 512-byte tar header block, in its v7, ustar, GNU and star forms.

const std = @import("std");

pub const block_bytes = 512;
pub const Block = [block_bytes]u8;

/// Room for a ustar prefix, a slash and a name.
pub const NameBuffer = [155 + 1 + 100]u8;

/// The bytes that a payload takes up in the archive.
pub fn padded(bytes: u64) u64 {
    return std.mem.alignForward(u64, bytes, block_bytes);
}

pub fn isZero(block: *const Block) bool {
    return block[0] == 0 and byteSum(block) == 0;
}

/// Whether the block carries its own checksum, which is all that marks a v7 header.
pub fn isValid(block: *const Block) bool {
    const field = block[148..156];
    const stored = usualOctal(field[0..6], field[6]) orelse octal(field) orelse return false;
    // The checksum counts its own field as spaces.
    var sum = byteSum(block) + field.len * ' ';
    for (field) |byte| sum -= byte;
    if (stored == sum) return true;

    // Old Sun and HP writers summed signed bytes.
    var high_count: u64 = 0;
    for (block) |byte| high_count += byte >> 7;
    return stored != 0 and stored + 256 * high_count == sum;
}

pub fn typeFlag(block: *const Block) u8 {
    return block[156];
}

/// Null if the field is not a number, or is negative.
pub fn size(block: *const Block) ?u64 {
    const field = block[124..136];
    if (std.mem.readInt(u24, field[0..3], .big) == 0x30_3030) if (usualOctal(field[3..11], field[11])) |value| return value;
    if (field[0] & 0x80 == 0) return octal(field);
    if (std.mem.readInt(u32, field[0..4], .big) != 0x8000_0000) return null;
    return std.mem.readInt(u64, field[4..12], .big);
}

/// The result points into `block` or `buffer`.
pub fn name(block: *const Block, buffer: *NameBuffer) []const u8 {
    const base = std.mem.sliceTo(block[0..100], 0);
    // GNU's magic differs in its last byte, and it keeps times where ustar has the prefix.
    if (block[345] == 0 or !std.mem.eql(u8, block[257..263], "ustar\x00")) return base;
    const is_star = std.mem.eql(u8, block[508..512], "tar\x00");
    const prefix = std.mem.sliceTo(block[345..][0..if (is_star) 131 else 155], 0);
    @memcpy(buffer[0..prefix.len], prefix);
    buffer[prefix.len] = '/';
    @memcpy(buffer[prefix.len + 1 ..][0..base.len], base);
    return buffer[0 .. prefix.len + 1 + base.len];
}

pub fn linkTarget(block: *const Block) []const u8 {
    return std.mem.sliceTo(block[157..257], 0);
}

/// Up to eight digits and a terminator, as nearly every writer has them, without a loop.
inline fn usualOctal(digits: anytype, terminator: u8) ?u64 {
    var word: [8]u8 = @splat('0');
    word[8 - digits.len ..].* = digits.*;
    var value = std.mem.readInt(u64, &word, .big) ^ 0x3030_3030_3030_3030;
    if (value & 0xf8f8_f8f8_f8f8_f8f8 != 0 or terminator & ~@as(u8, ' ') != 0) return null;
    value = (value | (value >> 5)) & 0x003f_003f_003f_003f;
    value = (value | (value >> 10)) & 0x0000_0fff_0000_0fff;
    return (value | (value >> 20)) & 0xff_ffff;
}

/// Writers pad with spaces or NULs on either side, and may leave a field blank for zero.
fn octal(field: []const u8) ?u64 {
    var at: usize = 0;
    while (at < field.len and (field[at] == ' ' or field[at] == 0)) at += 1;
    var value: u64 = 0;
    while (at < field.len and field[at] -% '0' < 8) : (at += 1) value = value * 8 + (field[at] - '0');
    if (at < field.len and field[at] != ' ' and field[at] != 0) return null;
    return value;
}

fn byteSum(block: *const Block) u64 {
    // Only in this form does LLVM use the CPU's instruction for sums of bytes.
    const bytes: @Vector(block_bytes, u8) = block.*;
    return @reduce(.Add, @as(@Vector(block_bytes, u32), bytes));
}
