//! Reads one member from the bytes at its first header block.
//!
//! The scanner keeps no state between members. Two scans that reach the same offset therefore
//! agree from there on, which is what lets the indexer scan a shard from many offsets at once.

const std = @import("std");
const header = @import("header.zig");
const limits = @import("limits.zig");
const pax = @import("pax.zig");

const block_bytes = header.block_bytes;

pub const Kind = enum(u3) {
    file,
    hard_link,
    folder,
    symlink,
    sparse,
    /// A device, a pipe, or a type that only its writer knows.
    special,
    /// A global pax header or a volume label: about the archive, not a member of it.
    remark,
    /// Zero blocks. They end an archive, and another archive may follow.
    zeros,
};

pub const Member = struct {
    kind: Kind,
    name: []const u8 = "",
    link_target: []const u8 = "",
    /// Everything before the payload, pax and long-name blocks included.
    header_bytes: u32,
    /// The payload's bytes as stored, without padding. The shard may not hold that many.
    size: u64 = 0,

    /// The distance to the next member.
    pub fn extent(member: Member) u64 {
        return member.header_bytes + header.padded(member.size);
    }
};

pub const Flaw = enum {
    bad_checksum,
    bad_size,
    bad_pax_record,
    missing_member,
    /// Found by the caller, since it takes two members to see.
    lone_zero_block,
    global_override,
    name_too_long,
    headers_too_large,

    pub fn describe(flaw: Flaw) []const u8 {
        const print = std.fmt.comptimePrint;
        return switch (flaw) {
            .bad_checksum => "a header fails its checksum",
            .bad_size => "a header's size is not a valid number",
            .bad_pax_record => "a pax header holds a malformed record",
            .missing_member => "a pax or long-name header has no member after it",
            .lone_zero_block => "a single zero block stands in the place of a header",
            .global_override => "a global pax header gives all later members one name or size, " ++
                "which tar programs read in different ways",
            .name_too_long => print("a name is over the limit of {d} bytes", .{limits.name_bytes_max}),
            .headers_too_large => print(
                "a member's pax and long-name headers are over the limit of {d} MiB or {d} headers",
                .{ limits.header_bytes_max >> 20, limits.extension_count_max },
            ),
        };
    }
};

pub const Step = union(enum) {
    member: Member,
    /// Call again, from the same start, with at least this many bytes.
    need: u32,
    /// `offset` counts from the start of the bytes given.
    flawed: struct { flaw: Flaw, offset: u32 },
};

/// A member's slices point into `bytes` or `name_buffer`.
pub fn scan(bytes: []const u8, name_buffer: *header.NameBuffer) Step {
    var records: pax.Records = .{};
    var long_name: ?[]const u8 = null;
    var long_target: ?[]const u8 = null;
    var at: u32 = 0;
    for (0..limits.extension_count_max + 1) |_| {
        if (bytes.len < at + block_bytes) return .{ .need = at + block_bytes };
        const block = bytes[at..][0..block_bytes];
        if (header.isZero(block)) return if (at == 0) zeros(bytes) else flawed(.missing_member, 0);
        if (!header.isValid(block)) return flawed(.bad_checksum, at);

        const flag = header.typeFlag(block);
        switch (flag) {
            'x', 'X', 'g', 'L', 'K' => {},
            else => return finish(bytes, at, records, .{
                .name = records.sparse_path orelse records.path orelse long_name orelse
                    header.name(block, name_buffer),
                .link_target = records.link_target orelse long_target,
            }),
        }
        const data_bytes = header.size(block) orelse return flawed(.bad_size, at);
        if (data_bytes > limits.header_bytes_max) return flawed(.headers_too_large, at);
        const end: u32 = @intCast(at + block_bytes + header.padded(data_bytes));
        if (end + block_bytes > limits.header_bytes_max) return flawed(.headers_too_large, at);
        if (bytes.len < end) return .{ .need = end };

        const data = bytes[at + block_bytes ..][0..data_bytes];
        switch (flag) {
            'L' => long_name = std.mem.sliceTo(data, 0),
            'K' => long_target = std.mem.sliceTo(data, 0),
            'g' => {
                const global = pax.parse(data) catch return flawed(.bad_pax_record, at);
                if (global.path != null or global.size != null or global.link_target != null) {
                    return flawed(.global_override, at);
                }
                if (at == 0) return .{ .member = .{ .kind = .remark, .header_bytes = end } };
            },
            // Of several pax headers in a row the last one holds, as in GNU tar and bsdtar.
            else => records = pax.parse(data) catch return flawed(.bad_pax_record, at),
        }
        at = end;
    }
    return flawed(.headers_too_large, 0);
}

/// The value that an index keeps of a member's headers, to recognise them on every read.
pub fn check(headers: []const u8) u32 {
    return @truncate(std.hash.Wyhash.hash(0, headers));
}

/// Asks for the headers that follow `member`, which arrive while its own are being checked.
pub fn prefetch(bytes: []const u8, member: *const Member) void {
    const line_bytes = 64;
    if (member.extent() + 3 * block_bytes > bytes.len) return;
    inline for (0..3 * block_bytes / line_bytes) |line| @prefetch(bytes.ptr + member.extent() + line * line_bytes, .{});
}

/// The same for a shard's first member, from the shard's first `head_bytes`.
pub fn firstCheck(head: []const u8) u32 {
    var name_buffer: header.NameBuffer = undefined;
    const first = scan(head, &name_buffer);
    return check(if (first == .member) head[0..first.member.header_bytes] else head);
}

pub const head_bytes = 4096;

const Names = struct { name: []const u8, link_target: ?[]const u8 };

fn finish(bytes: []const u8, at: u32, records: pax.Records, names: Names) Step {
    const block = bytes[at..][0..block_bytes];
    const flag = header.typeFlag(block);
    var member: Member = .{
        .name = names.name,
        .header_bytes = at + block_bytes,
        .kind = switch (flag) {
            // Before ustar, a folder was a file whose name ends in a slash.
            '0', 0, '7' => if (records.sparse) .sparse else if (std.mem.endsWith(u8, names.name, "/")) .folder else .file,
            '1' => .hard_link,
            '2' => .symlink,
            '5', 'D' => .folder,
            'S' => .sparse,
            'V' => .remark,
            else => .special,
        },
    };
    switch (flag) {
        // These have no payload, though some writers record the size of what they stand for.
        '1', '2' => member.link_target = names.link_target orelse header.linkTarget(block),
        '3'...'6' => {},
        else => member.size = records.size orelse header.size(block) orelse return flawed(.bad_size, at),
    }
    if (member.size > limits.member_bytes_max) return flawed(.bad_size, at);
    if (@max(member.name.len, member.link_target.len) > limits.name_bytes_max) return flawed(.name_too_long, at);

    // GNU's old sparse map runs on through further blocks, each of which says if one follows.
    var map_continues = flag == 'S' and block[482] != 0;
    while (map_continues) {
        const end = member.header_bytes + block_bytes;
        if (end > limits.header_bytes_max) return flawed(.headers_too_large, at);
        if (bytes.len < end) return .{ .need = end };
        map_continues = bytes[member.header_bytes + 504] != 0;
        member.header_bytes = end;
    }
    return .{ .member = member };
}

fn zeros(bytes: []const u8) Step {
    var end: usize = block_bytes;
    while (bytes.len >= end + block_bytes and header.isZero(bytes[end..][0..block_bytes])) end += block_bytes;
    return .{ .member = .{ .kind = .zeros, .header_bytes = block_bytes, .size = end - block_bytes } };
}

fn flawed(flaw: Flaw, offset: u32) Step {
    return .{ .flawed = .{ .flaw = flaw, .offset = offset } };
}
