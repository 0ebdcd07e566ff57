//! Turns a finished scan into the bytes of its index.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const utix = @import("utix");
const Loss = @import("Loss.zig");
const Shape = @import("Shape.zig");
const Summary = @import("Summary.zig");
const Unpacked = @import("Unpacked.zig");
const damage = @import("damage.zig");
const metadata = @import("metadata.zig");
const Encoder = @This();

gpa: Allocator,
shape: *const Shape,
extractor: *metadata.Extractor,
writer: utix.Writer,
arena: std.heap.ArenaAllocator,
/// Set for a packed shard, whose log it has.
unpacked: ?*const Unpacked = null,
members: std.ArrayList(utix.Member) = .empty,
values: [][]const u8 = &.{},
rule_was_used: []bool = &.{},
invalid_json: tar.Tally.Count = .{},
collapsed: tar.Tally.Count = .{},
pattern: Loss.Pattern = .{},
/// After `Lost`, what is missing.
loss: Loss = undefined,
/// After `JsonTooDeep` or `JsonTooLarge`, where the member starts.
excess_offset: u64 = 0,

/// A sample seldom has this many fields and not one without a dot, such as `json` or `cls`.
const collapsed_count_min = 16;

pub const Error = Allocator.Error || error{
    TooManyMembers,
    BlockTooLarge,
    JsonTooDeep,
    JsonTooLarge,
    Lost,
    /// The extractor has learnt of members whose payloads it needs after all.
    ScanAgain,
};

/// The slices belong to the caller.
pub const Product = struct { pieces: []const []const u8, summary: []const u8, facts: utix.Manifest.Facts };

pub fn init(gpa: Allocator, shape: *const Shape, extractor: *metadata.Extractor) Encoder {
    return .{
        .gpa = gpa,
        .shape = shape,
        .extractor = extractor,
        .writer = .{ .gpa = gpa, .format = shape.format, .queries = shape.rules.queries },
        .arena = .init(gpa),
    };
}

pub fn deinit(encoder: *Encoder) void {
    encoder.writer.deinit();
    encoder.arena.deinit();
}

/// Uses up `log`. `facts` holds what the header says about the shard.
pub fn encode(encoder: *Encoder, log: *tar.Log, ending: damage.Ending, facts: utix.Header) Error!Product {
    const gpa = encoder.gpa;
    const shape = encoder.shape;
    const arena = encoder.arena.allocator();
    encoder.values = try arena.alloc([]const u8, shape.rules.queries.len);
    encoder.rule_was_used = try arena.alloc(bool, shape.rules.rules.len);
    @memset(encoder.rule_was_used, false);

    var header = facts;
    if (encoder.unpacked) |found| {
        header.container = @backingInt(found.container);
        encoder.writer.entrances = .{ .all = found.entrances.items, .states = found.states.items };
    }
    const link_target_count = encoder.extractor.link_targets.count();
    const tally = try tar.rows.form(gpa, log, .{
        .grouping = shape.grouping,
        .cut = if (ending == .damaged) .{ .name = ending.damaged.name, .certain = ending.damaged.cause == .cut_payload } else null,
    }, encoder);
    if (encoder.extractor.link_targets.count() > link_target_count) return error.ScanAgain;

    var unmatched_fields: std.ArrayList([]const u8) = .empty;
    for (shape.rules.rules, encoder.rule_was_used) |rule, was_used| if (!was_used) try unmatched_fields.append(arena, rule.field);
    const findings: Summary.Findings = .{
        .tally = tally,
        .row_count = encoder.writer.row_count,
        .container = if (encoder.unpacked) |found| found.container else .tar,
        .shard_bytes = if (encoder.unpacked) |found| found.bytes else facts.shard_bytes,
        .ending = ending,
        .invalid_json = encoder.invalid_json,
        .collapsed = encoder.collapsed,
        .unmatched_fields = unmatched_fields.items,
    };
    if (!shape.salvage) if (Loss.find(&findings, &encoder.pattern)) |loss| {
        encoder.loss = loss;
        return error.Lost;
    };
    const summary = try Summary.encode(gpa, shape, &findings);
    errdefer gpa.free(summary);
    if (log.trailing_zero_bytes > 0 and encoder.unpacked == null) header.end_marker_offset = tally.end_offset;
    header.payload_digest = @max(1, log.payload_digest);
    header.may_be_cut = @intFromBool(findings.lacksEndMarker() and !shape.salvage);
    return finish(&encoder.writer, header, summary);
}

/// The product has `summary` itself, and no copy.
pub fn finish(writer: *utix.Writer, facts: utix.Header, summary: []const u8) utix.Writer.Error!Product {
    const pieces = try writer.finish(facts, summary);
    var header = facts;
    header.row_count = writer.row_count;
    header.digest = writer.digest;
    return .{ .pieces = pieces, .summary = summary, .facts = .of(&header) };
}

/// Called by `tar.rows.form`.
pub fn add(encoder: *Encoder, row: *const tar.rows.Row) Error!void {
    try encoder.members.resize(encoder.arena.allocator(), row.members.items.len);
    @memset(encoder.values, utix.msgpack.nil);
    for (row.fields.items, row.members.items, encoder.members.items) |field, *found, *member| {
        member.* = .{ .field = field, .headers = convert(found.headers), .size = found.size, .checksum = found.checksum };
        if (found.link) |link| {
            member.link = convert(link.headers);
            member.target = link.target;
        }
        if (encoder.shape.rules.find(field)) |rule| try encoder.addValues(row, found, rule);
    }
    if (encoder.shape.key_rule == .@"first-dot" and isCollapsed(row.fields.items)) encoder.collapsed.add(row.key.items);
    try encoder.pattern.add(encoder.arena.allocator(), row.fields.items);
    try encoder.writer.add(row.key.items, encoder.members.items, encoder.values);
}

fn isCollapsed(fields: []const []const u8) bool {
    if (fields.len < collapsed_count_min) return false;
    for (fields) |field| if (std.mem.findScalar(u8, field, '.') == null) return false;
    return true;
}

fn addValues(encoder: *Encoder, row: *const tar.rows.Row, member: *const tar.rows.Member, rule: *const utix.Rules.Rule) Error!void {
    encoder.rule_was_used[rule - encoder.shape.rules.rules.ptr] = true;
    encoder.excess_offset = member.headers.offset;
    switch (metadata.spread(member.metadata, rule, encoder.values) orelse {
        return encoder.extractor.link_targets.put(encoder.gpa, member.headers.offset, {});
    }) {
        .valid => {},
        .invalid => encoder.invalid_json.add(row.key.items),
        .too_deep => return error.JsonTooDeep,
        .too_large => return error.JsonTooLarge,
    }
}

fn convert(headers: @FieldType(tar.rows.Member, "headers")) utix.Headers {
    return .{ .offset = headers.offset, .bytes = headers.bytes, .check = headers.check };
}
