//! Damaged zips, gzipped tars and token pairs, through the indexer and the loader. No wrong bytes may come.

const std = @import("std");
const indexer = @import("indexer");
const Case = @import("../Case.zig");
const Shard = @import("../Shard.zig");
const containers = @import("containers.zig");
const indexing = @import("../indexing.zig");
const mutate = @import("mutate.zig");
const reading = @import("reading.zig");

pub fn zip(case: *Case) !bool {
    return run(case, try containers.zip(case), damageZip, .{});
}

pub fn gzip(case: *Case) !bool {
    return run(case, try containers.gzip(case), damageAnywhere, .{ .salvage = case.oneIn(2) });
}

pub fn pairs(case: *Case) !bool {
    const shard = try containers.pair(case);
    const has_keys = case.storage.get(containers.keys_path) != null;
    if (has_keys and case.oneIn(4)) return run(case, shard, damageAnywhere, .{ .checksums = true });
    const is_keys = has_keys and !case.oneIn(4);
    const path = if (is_keys) containers.keys_path else containers.idx_path;
    var bytes = case.storage.get(path).?;
    const rounds = mutate.rounds(case);
    for (0..rounds) |_| bytes = try if (is_keys) mutate.text(case, bytes, key_words) else mutate.bytes(case, bytes);
    try case.storage.put(path, &.{bytes});
    case.allow(.{ .fixed_bytes = 8 << 20, .input_bytes = shard.bytes.len + bytes.len });
    if (!try isIndexed(case, shard, .{ .checksums = case.oneIn(2) })) return false;
    // Only a .keys tells that a document's end has moved, and nothing that its own lines have.
    const is_readable = try reading.readChecked(case, shard, if (has_keys and (rounds == 1 or !is_keys)) shard.rows else &.{});
    Case.expect(is_readable, "the pair is indexed, and cannot be read", .{});
    return true;
}

const key_words: []const []const u8 = &.{ "\n", " ", "\r", "\x00", "\xff", "field ", "field x bool\n", "field tok int64\n", "idx ", "bin ", "note ", "__", "." };

/// The damage comes before the indexing, after it, or never.
fn run(case: *Case, sound: Shard, damage: fn (*Case, []u8) anyerror![]u8, options: indexer.Options) !bool {
    const moment = case.pick(enum { before, after, never }, &.{ .before, .before, .before, .before, .after, .after, .after, .never });
    var damaged = sound;
    if (moment != .never) for (0..mutate.rounds(case)) |_| {
        damaged.bytes = try damage(case, damaged.bytes);
    };
    case.allow(.{ .fixed_bytes = 8 << 20, .input_bytes = reading.inflation * sound.bytes.len });
    if (moment == .before) try case.storage.put(sound.path, &.{damaged.bytes});
    if (!try isIndexed(case, sound, options)) {
        Case.expect(moment == .before, "a sound shard is refused", .{});
        return false;
    }
    if (moment == .after) try case.storage.put(sound.path, &.{damaged.bytes});
    const is_whole = try reading.readChecked(case, if (moment == .before) damaged else sound, sound.rows);
    Case.expect(is_whole or moment != .never, "a sound shard cannot be read", .{});
    return is_whole;
}

fn isIndexed(case: *Case, shard: Shard, given: indexer.Options) !bool {
    var options = given;
    options.meta_rules = Shard.meta_rules;
    const report = (try indexing.run(case, &.{shard}, .{ .options = options }))[0];
    var json: std.Io.Writer.Allocating = .init(case.arena);
    try report.writeJson(case.arena, &json.writer, shard.path, shard.index_path);
    if (report.failure()) |message| Case.expect(std.mem.startsWith(u8, message, "a."), "the error names no file: {s}", .{message});
    return report.outcome == .indexed;
}

/// Headers, code tables and trailers lie at the ends.
fn damageAnywhere(case: *Case, given: []u8) ![]u8 {
    if (case.oneIn(2)) return mutate.bytes(case, given);
    const bytes = try case.arena.dupe(u8, given);
    mutate.inPlace(case, if (case.oneIn(3)) bytes[bytes.len -| 16..] else bytes[0..@min(bytes.len, 100)]);
    return bytes;
}

/// Mostly a field of one record.
fn damageZip(case: *Case, given: []u8) ![]u8 {
    if (case.oneIn(6)) return mutate.bytes(case, given);
    const bytes = try case.arena.dupe(u8, given);
    var start: usize = 0;
    var next: usize = 0;
    var count: usize = 1;
    while (std.mem.findPos(u8, bytes, next, "PK")) |found| : (count += 1) {
        if (case.oneIn(count)) start = found;
        next = found + 1;
    }
    mutate.inPlace(case, bytes[start..@min(bytes.len, start + case.pick(usize, &.{ 32, 46, 120 }))]);
    return bytes;
}
