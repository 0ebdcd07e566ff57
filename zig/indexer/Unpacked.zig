//! What has been found in a packed shard, as if it were a plain tar.

const std = @import("std");
const tar = @import("tar");
const utix = @import("utix");
const damage = @import("damage.zig");

container: utix.Container,
log: tar.Log,
ending: damage.Ending = .clean,
/// Of that tar.
bytes: u64 = 0,
entrances: std.ArrayList(utix.entrances.Entrance) = .empty,
states: std.ArrayList(u8) = .empty,
/// Backs the name in the ending.
name: std.ArrayList(u8) = .empty,

pub fn deinit(unpacked: *@This(), gpa: std.mem.Allocator) void {
    inline for (.{ "log", "entrances", "states", "name" }) |name| @field(unpacked, name).deinit(gpa);
}
