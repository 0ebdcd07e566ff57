//! The records of a zip: its end, the entries of its directory, and the header before each payload.

const std = @import("std");

/// What is wrong, "; " and the remedy.
pub const Problem = *[]const u8;
pub const Error = error{Refused};

/// The end record, its longest comment, and zip64's two records before it.
pub const tail_bytes = end_bytes + 0xffff + locator_bytes + end64_bytes;
pub const local_bytes = 30;
/// A name in code page 437 takes up to three times its bytes in UTF-8.
pub const NameBuffer = [3 * 0xffff]u8;

const end_bytes = 22;
const locator_bytes = 20;
const end64_bytes = 56;
const entry_bytes = 46;
const again = "; fetch or write it again";
const split = "it is one part of a split zip; join the parts with `zip -s 0 PARTS.zip --out WHOLE.zip`";

pub fn isZip(head: []const u8) bool {
    for ([_][]const u8{ "PK\x03\x04", "PK\x05\x06", "PK\x07\x08" }) |magic| if (std.mem.startsWith(u8, head, magic)) return true;
    return false;
}

pub const Directory = struct {
    offset: u64,
    bytes: u64,
    entry_count: u64,

    /// `tail` is the file from `tail_offset` on. Null if no end record lies in it.
    pub fn find(tail: []const u8, tail_offset: u64, problem: Problem) Error!?Directory {
        var at = tail.len -| (end_bytes - 1);
        while (true) {
            at = std.mem.findLast(u8, tail[0..@min(tail.len, at + 3)], "PK\x05\x06") orelse return null;
            // A comment or a stored zip may have the same four bytes. Some writers pad with zeros.
            const stop = at + end_bytes + if (at + end_bytes <= tail.len) int(u16, tail[at..], 20) else 0;
            if (stop <= tail.len and std.mem.allEqual(u8, tail[stop..], 0)) break;
        }
        const end = tail[at..];
        var found: Directory = .{ .offset = int(u32, end, 16), .bytes = int(u32, end, 12), .entry_count = int(u16, end, 10) };
        var is_split = int(u16, end, 4) != 0;
        if (at >= locator_bytes and std.mem.startsWith(u8, tail[at - locator_bytes ..], "PK\x06\x07")) {
            if (int(u32, tail[at - locator_bytes ..], 16) > 1) return refuse(problem, split);
            const start = int(u64, tail[at - locator_bytes ..], 8) -% tail_offset;
            if (start +| end64_bytes > at or !std.mem.startsWith(u8, tail[start..], "PK\x06\x06")) return refuse(problem, "its zip64 end record is damaged" ++ again);
            at = start;
            found = .{ .offset = int(u64, tail[at..], 48), .bytes = int(u64, tail[at..], 40), .entry_count = int(u64, tail[at..], 32) };
            is_split = int(u32, tail[at..], 16) != 0;
        }
        if (is_split) return refuse(problem, split);
        if (found.offset +| found.bytes != tail_offset + at or found.entry_count > found.bytes / entry_bytes) {
            return refuse(problem, "its directory is not where its end record says, as when it is damaged, was joined to another " ++
                "file, or has over 4 GB without zip64; fetch it again, or mend it with `zip -FF`");
        }
        return found;
    }
};

pub const Entry = struct {
    /// As stored, which is how the local header has it too.
    stored_name: []const u8,
    /// From an extra field, if that is of this name.
    unicode_name: ?[]const u8 = null,
    kind: enum { file, folder, symlink },
    method: u16,
    is_encrypted: bool,
    has_backslashes: bool,
    checksum: u32,
    offset: u64,
    packed_bytes: u64,
    bytes: u64,

    /// Takes one from the front of a directory.
    pub fn take(rest: *[]const u8, problem: Problem) Error!Entry {
        const record = rest.*;
        const damaged = "an entry of its directory is damaged" ++ again;
        if (record.len < entry_bytes or !std.mem.startsWith(u8, record, "PK\x01\x02")) return refuse(problem, damaged);
        const extra_start = entry_bytes + int(u16, record, 28);
        const extra_end = extra_start + int(u16, record, 30);
        if (extra_end + int(u16, record, 32) > record.len) return refuse(problem, damaged);
        rest.* = record[extra_end + int(u16, record, 32) ..];
        const stored_name = record[entry_bytes..extra_start];
        const is_unix = record[5] == 3;
        const is_folder = std.mem.endsWith(u8, stored_name, "/") or (!is_unix and std.mem.endsWith(u8, stored_name, "\\"));
        var entry: Entry = .{
            .stored_name = stored_name,
            .kind = if (is_folder) .folder else if (is_unix and int(u16, record, 40) & 0o170000 == 0o120000) .symlink else .file,
            .method = @intCast(int(u16, record, 10)),
            .is_encrypted = record[8] & 1 != 0,
            .has_backslashes = !is_unix,
            .checksum = @intCast(int(u32, record, 16)),
            .packed_bytes = int(u32, record, 20),
            .bytes = int(u32, record, 24),
            .offset = int(u32, record, 42),
        };
        var extra = record[extra_start..extra_end];
        while (extra.len >= 4 and 4 + int(u16, extra, 2) <= extra.len) : (extra = extra[4 + int(u16, extra, 2) ..]) {
            var field = extra[4..][0..int(u16, extra, 2)];
            if (int(u16, extra, 0) == 0x7075 and field.len > 5 and int(u32, field, 1) == std.hash.Crc32.hash(stored_name)) entry.unicode_name = field[5..];
            if (int(u16, extra, 0) == 1) for ([_]*u64{ &entry.bytes, &entry.packed_bytes, &entry.offset }) |number| if (number.* == 0xffff_ffff) {
                if (field.len < 8) return refuse(problem, damaged);
                number.* = int(u64, field, 0);
                field = field[8..];
            };
        }
        return entry;
    }

    /// In UTF-8. Writers on Unix use that without saying so, and code page 437 is never valid as such by chance.
    pub fn name(entry: *const Entry, buffer: *NameBuffer) []const u8 {
        const stored = entry.unicode_name orelse entry.stored_name;
        const is_utf8 = std.unicode.utf8ValidateSlice(stored);
        var count: usize = 0;
        for (stored) |byte| if (byte < 0x80 or is_utf8) {
            buffer[count] = if (byte == '\\' and entry.has_backslashes) '/' else byte;
            count += 1;
        } else {
            count += std.unicode.utf8Encode(code_page_437[byte - 0x80], buffer[count..]) catch unreachable;
        };
        return buffer[0..count];
    }
};

pub const stored_method = 0;
pub const deflated_method = 8;

/// The value that an index keeps of a member's name, to recognise its header on every read.
pub fn nameCheck(stored_name: []const u8) u32 {
    return @truncate(std.hash.Wyhash.hash(0, stored_name));
}

/// The length of the local header that `bytes` start with and hold, if it is that member's.
pub fn headerBytes(bytes: []const u8, name_check: u32) ?usize {
    if (bytes.len < local_bytes or !std.mem.startsWith(u8, bytes, "PK\x03\x04")) return null;
    const count = local_bytes + int(u16, bytes, 26) + int(u16, bytes, 28);
    return if (count <= bytes.len and nameCheck(bytes[local_bytes..][0..int(u16, bytes, 26)]) == name_check) count else null;
}

const code_page_437 = upper_half: {
    @setEvalBranchQuota(10_000);
    break :upper_half std.unicode.utf8ToUtf16LeStringLiteral("ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐" ++
        "└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}");
};

comptime {
    std.debug.assert(code_page_437.len == 128);
}

fn int(comptime T: type, bytes: []const u8, offset: usize) u64 {
    return std.mem.readInt(T, bytes[offset..][0..@sizeOf(T)], .little);
}

fn refuse(problem: Problem, text: []const u8) Error {
    problem.* = text;
    return error.Refused;
}
