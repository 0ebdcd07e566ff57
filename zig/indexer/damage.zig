//! The ways in which a scan can end, and the words for them.

const std = @import("std");
const tar = @import("tar");

/// tar pads its archive to a record of this size, and POSIX lets the padding hold anything.
const record_bytes = 20 * tar.block_bytes;

pub const Ending = union(enum) {
    /// At the end of the file.
    clean,
    /// At stray bytes after an end marker, too few to be another archive.
    trailing: u64,
    damaged: Damage,

    /// For a scan that has logged all before `found`, in a tar of that many bytes.
    pub fn after(log: *const tar.Log, found: Damage, tar_bytes: u64) Ending {
        const is_stray = switch (found.cause) {
            .flaw => |flaw| flaw == .bad_checksum and found.offset == found.member_offset,
            .cut_headers => tar_bytes - found.member_offset < tar.block_bytes,
            .cut_payload => false,
        };
        const is_in_padding = tar_bytes - found.member_offset <= record_bytes - 2 * tar.block_bytes;
        return if (is_stray and is_in_padding and log.endsInMarker()) .{ .trailing = found.member_offset } else .{ .damaged = found };
    }
};

pub const Damage = struct {
    /// Where the member that cannot be read starts. Everything before it is sound.
    member_offset: u64,
    /// Where the fault is.
    offset: u64,
    cause: Cause,
    /// The member's name; only a guess unless the cause is `cut_payload`.
    name: []const u8,

    pub const Cause = union(enum) {
        flaw: tar.scanner.Flaw,
        cut_headers,
        /// The size that the header gives.
        cut_payload: u64,
    };

    /// For a member at this offset that follows one zero block.
    pub fn ofLostHeader(offset: u64) Damage {
        const lost = offset - tar.block_bytes;
        return .{ .member_offset = lost, .offset = lost, .cause = .{ .flaw = .lone_zero_block }, .name = "" };
    }

    pub fn format(damage: Damage, writer: *std.Io.Writer) std.Io.Writer.Error!void {
        switch (damage.cause) {
            .flaw => |flaw| try writer.print("at byte {d}, {s}", .{ damage.offset, flaw.describe() }),
            .cut_headers => try writer.print(
                "the file is cut short at byte {d}, inside the headers that start at byte {d}",
                .{ damage.offset, damage.member_offset },
            ),
            .cut_payload => |size| try writer.print(
                "the file is cut short at byte {d}, inside '{f}' ({d} bytes, whose header is at byte {d})",
                .{ damage.offset, tar.printable(damage.name), size, damage.member_offset },
            ),
        }
    }
};

/// Says what a file is instead, if `head`, its first bytes, do not open a tar.
pub const NotATar = struct {
    head: []const u8,

    pub fn detect(head: []const u8) ?NotATar {
        if (head.len < tar.block_bytes) return .{ .head = head };
        const block = head[0..tar.block_bytes];
        // With ustar's magic it is a tar whose first header is damaged.
        const is_tar = tar.header.isZero(block) or tar.header.isValid(block) or
            (tar.sniff.format(head) == null and std.mem.eql(u8, block[257..262], "ustar"));
        return if (is_tar) null else .{ .head = head };
    }

    pub fn format(found: NotATar, writer: *std.Io.Writer) std.Io.Writer.Error!void {
        try writer.writeAll("at byte 0, ");
        if (tar.sniff.format(found.head)) |other| {
            try writer.print("this is {s} data, which cannot be read at random as tar, gzipped tar and zip can; ", .{other.name});
            if (other.unpack) |command| return writer.print("decompress it with `{s} < FILE > PLAIN.tar`", .{command});
            return writer.writeAll("unpack it and store its files with `tar --sort=name -cf PLAIN.tar FOLDER`");
        }
        if (tar.sniff.isLfsPointer(found.head)) return writer.writeAll("this is a Git LFS pointer, not a tar; run `git lfs pull`");
        if (found.head.len == 0) return writer.writeAll("the file is empty, so it is not a tar; fetch or write it again");
        if (found.head.len < tar.block_bytes) try writer.print("the file is cut short at {d} bytes, or ", .{found.head.len});
        try writer.writeAll("this is not a tar: it does not start with a valid header; check the path, or fetch the file again");
    }
};
