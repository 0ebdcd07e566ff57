//! Turns a finished scan into the bytes of its index.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const utix = @import("utix");
const Context = @import("Context.zig");
const Summary = @import("Summary.zig");
const damage = @import("damage.zig");
const metadata = @import("metadata.zig");
const Encoder = @This();

context: *const Context,
extractor: *metadata.Extractor,
writer: utix.Writer,
arena: std.heap.ArenaAllocator,
members: std.ArrayList(utix.Member) = .empty,
values: [][]const u8 = &.{},
rule_was_used: []bool = &.{},
invalid_json: tar.Tally.Count = .{},
/// After `JsonTooDeep` or `JsonTooLarge`, where the member starts.
excess_offset: u64 = 0,

pub const Error = Allocator.Error || error{
    TooManyMembers,
    BlockTooLarge,
    JsonTooDeep,
    JsonTooLarge,
    /// The extractor has learnt of members whose payloads it needs after all.
    ScanAgain,
};

/// Both belong to the caller.
pub const Product = struct { pieces: []const []const u8, summary: []const u8 };

pub fn init(context: *const Context, extractor: *metadata.Extractor) Encoder {
    return .{
        .context = context,
        .extractor = extractor,
        .writer = .{ .gpa = context.gpa, .format = context.options.format, .queries = context.rules.queries },
        .arena = .init(context.gpa),
    };
}

pub fn deinit(encoder: *Encoder) void {
    encoder.writer.deinit();
    encoder.arena.deinit();
}

/// Uses up `log`. `facts` holds what the header says about the shard.
pub fn encode(encoder: *Encoder, log: *tar.Log, ending: damage.Ending, facts: utix.Header) Error!Product {
    const context = encoder.context;
    const arena = encoder.arena.allocator();
    encoder.values = try arena.alloc([]const u8, context.rules.queries.len);
    encoder.rule_was_used = try arena.alloc(bool, context.rules.rules.len);
    @memset(encoder.rule_was_used, false);

    const link_target_count = encoder.extractor.link_targets.count();
    const tally = try tar.rows.form(context.gpa, log, .{
        .grouping = context.options.grouping,
        .cut = if (ending == .damaged) .{ .name = ending.damaged.name, .certain = ending.damaged.cause == .cut_payload } else null,
    }, encoder);
    if (encoder.extractor.link_targets.count() > link_target_count) return error.ScanAgain;

    var unmatched_fields: std.ArrayList([]const u8) = .empty;
    for (context.rules.rules, encoder.rule_was_used) |rule, was_used| if (!was_used) try unmatched_fields.append(arena, rule.field);
    const summary = try Summary.encode(context.gpa, context.options, &.{
        .tally = tally,
        .row_count = encoder.writer.row_count,
        .shard_bytes = facts.shard_bytes,
        .ending = ending,
        .invalid_json = encoder.invalid_json,
        .unmatched_fields = unmatched_fields.items,
    });
    errdefer context.gpa.free(summary);
    var header = facts;
    if (log.trailing_zero_bytes > 0) header.end_marker_offset = tally.end_offset;
    return .{ .pieces = try encoder.writer.finish(header, summary), .summary = summary };
}

/// Called by `tar.rows.form`.
pub fn add(encoder: *Encoder, row: *const tar.rows.Row) Error!void {
    try encoder.members.resize(encoder.arena.allocator(), row.members.items.len);
    @memset(encoder.values, utix.msgpack.nil);
    for (row.fields.items, row.members.items, encoder.members.items) |field, *found, *member| {
        member.* = .{ .field = field, .headers = convert(found.headers), .size = found.size };
        if (found.link) |link| {
            member.link = convert(link.headers);
            member.target = link.target;
        }
        if (encoder.context.rules.find(field)) |rule| try encoder.addValues(row, found, rule);
    }
    try encoder.writer.add(row.key.items, encoder.members.items, encoder.values);
}

fn addValues(encoder: *Encoder, row: *const tar.rows.Row, member: *const tar.rows.Member, rule: *const utix.Rules.Rule) Error!void {
    encoder.rule_was_used[rule - encoder.context.rules.rules.ptr] = true;
    encoder.excess_offset = member.headers.offset;
    switch (metadata.spread(member.metadata, rule, encoder.values) orelse {
        return encoder.extractor.link_targets.put(encoder.context.gpa, member.headers.offset, {});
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
