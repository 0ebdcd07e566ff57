//! The options that decide what one shard's index holds: those of the run, and where the run has
//! none, those of the index that is there.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const utix = @import("utix");
const Options = @import("Options.zig");
const Shape = @This();

format: utix.Format,
key_rule: tar.name.Rule,
grouping: tar.rows.Grouping,
salvage: bool,
checksums: bool,
/// As the user spelled them, and parsed.
meta_rules: []const []const u8,
rules: utix.Rules,

/// For a shard without an index. `rules` are those of `options`.
pub fn init(options: *const Options, rules: utix.Rules) Shape {
    return .{
        .format = options.format,
        .key_rule = options.key_rule orelse .@"first-dot",
        .grouping = options.grouping orelse .key,
        .salvage = options.salvage orelse false,
        .checksums = options.checksums orelse false,
        .meta_rules = options.meta_rules orelse &.{},
        .rules = rules,
    };
}

/// Fills in what `options` leave open, from an index's summary. What it keeps lives in `arena`.
pub fn recall(shape: *Shape, arena: Allocator, options: *const Options, summary: []const u8) (Allocator.Error || utix.msgpack.Error)!void {
    var decoder: utix.msgpack.Decoder = .{ .rest = summary };
    for (0..try decoder.expect(.map)) |_| {
        const key = try decoder.expect(.text);
        var value: utix.msgpack.Decoder = .{ .rest = try decoder.whole() };
        inline for (.{ "salvage", "checksums" }) |name| {
            if (@field(options, name) == null and std.mem.eql(u8, key, name)) @field(shape, name) = try value.expect(.boolean);
        }
        if (options.grouping == null and std.mem.eql(u8, key, "group")) {
            shape.grouping = std.meta.stringToEnum(tar.rows.Grouping, try value.expect(.text)) orelse return error.Damaged;
        }
        if (options.key_rule == null and std.mem.eql(u8, key, "key_rule")) {
            shape.key_rule = std.meta.stringToEnum(tar.name.Rule, try value.expect(.text)) orelse return error.Damaged;
        }
        if (options.meta_rules == null and std.mem.eql(u8, key, "meta_rules")) {
            var texts: std.ArrayList([]const u8) = .empty;
            for (0..try value.expect(.array)) |_| try texts.append(arena, try arena.dupe(u8, try value.expect(.text)));
            var problem: []const u8 = "";
            shape.rules = utix.Rules.parse(arena, texts.items, &problem) catch |err| return if (err == error.Invalid) error.Damaged else error.OutOfMemory;
            shape.meta_rules = texts.items;
        }
    }
}

/// The number of keys that `encode` writes.
pub const key_count = 5;

/// Writes the part of a summary that `recall` reads.
pub fn encode(shape: *const Shape, encoder: utix.msgpack.Encoder) Allocator.Error!void {
    for ([_][]const u8{ "key_rule", @tagName(shape.key_rule), "group", @tagName(shape.grouping) }) |text| try encoder.text(text);
    inline for (.{ "salvage", "checksums" }) |name| {
        try encoder.text(name);
        try encoder.boolean(@field(shape, name));
    }
    try encoder.text("meta_rules");
    try encoder.array(shape.meta_rules.len);
    for (shape.meta_rules) |text| try encoder.text(text);
}

/// A change to any of it leads to a new scan.
pub fn fingerprint(shape: *const Shape) u64 {
    var hasher: std.hash.Wyhash = .init(0);
    const rows: u8 = @as(u8, @backingInt(shape.grouping)) + 2 * @backingInt(shape.key_rule);
    hasher.update(&.{ @backingInt(shape.format), rows, @intFromBool(shape.salvage) + @as(u8, if (shape.checksums) 2 else 0) });
    for (shape.rules.rules) |rule| {
        hasher.update(rule.field);
        // An index of version 1 has only nulls for such a field.
        if (std.ascii.endsWithIgnoreCase(rule.field, "gz")) hasher.update("\x01");
        for (rule.queries) |query| for ([_][]const u8{ "\x00", query }) |piece| hasher.update(piece);
        hasher.update("\x00\x00");
    }
    return hasher.final();
}
