//! Walks a log and gives the members that belong in rows, with hard links resolved.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Log = @import("Log.zig");
const Tally = @import("Tally.zig");
const name = @import("name.zig");
const Members = @This();

gpa: Allocator,
log: *const Log,
cursor: Log.Cursor,
tally: Tally = .{},
/// Counts the end markers passed.
archive_index: u64 = 0,
/// Every name that a hard link points to, and the latest file of that name.
targets: std.StringHashMapUnmanaged(?Member) = .empty,
arena: std.heap.ArenaAllocator,
/// What `next` gave last.
named: Named = undefined,

pub const Headers = struct { offset: u64, bytes: u32, check: u32 };

pub const Member = struct {
    /// The payload follows these. For a hard link they are its target's.
    headers: Headers,
    size: u64,
    checksum: ?u32,
    metadata: []const u8,
    link: ?Link = null,
};

pub const Link = struct {
    /// The link's own.
    headers: Headers,
    /// The name in the headers before the payload.
    target: []const u8,
};

pub const Named = struct { parts: name.Parts, member: Member };

pub fn init(gpa: Allocator, log: *const Log) Allocator.Error!Members {
    var members: Members = .{ .gpa = gpa, .log = log, .cursor = .init(log), .arena = .init(gpa) };
    errdefer members.deinit();
    if (log.hard_link_count == 0) return members;

    var cursor: Log.Cursor = .init(log);
    defer cursor.deinit(gpa);
    while (try cursor.next(gpa, log)) |entry| {
        if (entry.member.kind != .hard_link) continue;
        const target = asExtracted(entry.member.link_target);
        if (members.targets.contains(target)) continue;
        try members.targets.put(gpa, try members.arena.allocator().dupe(u8, target), null);
    }
    return members;
}

pub fn deinit(members: *Members) void {
    members.cursor.deinit(members.gpa);
    members.targets.deinit(members.gpa);
    members.arena.deinit();
}

/// The result holds until the next call.
pub inline fn next(members: *Members) Allocator.Error!?*const Named {
    const tally = &members.tally;
    while (true) {
        const offset = members.cursor.offset;
        const entry = try members.cursor.next(members.gpa, members.log) orelse return null;
        const found = &entry.member;
        if (found.kind == .zeros) {
            const bytes = members.cursor.offset - tally.end_offset;
            if (bytes > tally.zeros.bytes) tally.zeros = .{ .offset = tally.end_offset, .bytes = bytes };
            continue;
        }
        if (offset != tally.end_offset) {
            members.archive_index += 1;
            tally.joint_count += 1;
        }
        tally.end_offset = members.cursor.offset;

        const headers: Headers = .{ .offset = offset, .bytes = found.header_bytes, .check = entry.check };
        const room = &members.named.member;
        if (found.kind == .file) room.* = .{ .headers = headers, .size = found.size, .checksum = entry.checksum, .metadata = entry.metadata };
        const member: ?*const Member = if (found.kind == .file or (found.kind == .hard_link and members.resolve(found.link_target, headers, room))) room else null;
        // tar stores a file that it is given twice as a link to itself.
        if (found.kind == .hard_link and member != null and
            std.mem.eql(u8, asExtracted(found.name), asExtracted(found.link_target)))
        {
            tally.skip(.repeated_link, found.name);
            continue;
        }
        if (members.log.hard_link_count > 0) try members.remember(found.name, member);

        if (member != null) if (entry.parts()) |parts| {
            members.named.parts = parts;
            return &members.named;
        };
        if (member != null) switch (name.parse(found.name, members.log.key_rule)) {
            .sample => unreachable,
            inline else => |_, reason| tally.skip(@field(Tally.Skip, @tagName(reason)), found.name),
        } else switch (found.kind) {
            .hard_link => members.skipUnread(.broken_link, found.name, offset),
            inline .symlink, .sparse => |kind| members.skipUnread(@field(Tally.Skip, @tagName(kind)), found.name, offset),
            .special => tally.skip(.special, found.name),
            .folder => tally.folder_count += 1,
            .remark => {},
            .file, .zeros => unreachable,
        }
    }
}

fn skipUnread(members: *Members, reason: Tally.Skip, member_name: []const u8, offset: u64) void {
    members.tally.skip(reason, member_name);
    const parts = name.split(member_name, members.log.key_rule) orelse return;
    members.tally.addUnread(.{ .field_hash = Tally.fieldHash(parts.field), .reason = reason, .offset = offset }, member_name);
}

fn resolve(members: *const Members, target: []const u8, headers: Headers, member: *Member) bool {
    member.* = members.targets.get(asExtracted(target)).? orelse return false;
    member.link.?.headers = headers;
    return true;
}

/// Keeps `member` for the links that follow, in the form that `resolve` hands out.
fn remember(members: *Members, member_name: []const u8, member: ?*const Member) Allocator.Error!void {
    const latest = members.targets.getPtr(asExtracted(member_name)) orelse return;
    latest.* = if (member) |present| present.* else null;
    const kept = &(latest.* orelse return);
    if (kept.link != null) return;
    const arena = members.arena.allocator();
    kept.metadata = try arena.dupe(u8, kept.metadata);
    kept.link = .{ .headers = kept.headers, .target = try arena.dupe(u8, member_name) };
}

/// Writers differ in whether a link's target keeps the leading `/` or `./` of the member's name.
fn asExtracted(path: []const u8) []const u8 {
    var rest = path;
    while (std.mem.cutPrefix(u8, rest, "./") orelse std.mem.cutPrefix(u8, rest, "/")) |shorter| rest = shorter;
    return rest;
}
