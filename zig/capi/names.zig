//! `ultar_name_*` and `ultar_*_expand`: the rules for names, which Python must not repeat.

const std = @import("std");
const indexer = @import("indexer");
const tar = @import("tar");
const utix = @import("utix");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

export fn ultar_name_key_bytes(name: [*]const u8, name_bytes: usize, rule: tar.name.Rule) i64 {
    return switch (tar.name.parse(name[0..name_bytes], rule)) {
        .sample => |parts| @intCast(parts.key.len),
        .no_field => -1,
        .litter => -2,
        .reserved => -3,
    };
}

export fn ultar_name_is_index(name: [*]const u8, name_bytes: usize) bool {
    return indexer.isOurs(name[0..name_bytes]);
}

export fn ultar_braces_expand(pattern: Text, names: *Text) Status {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    var found: std.ArrayList([]const u8) = .empty;
    indexer.pattern.expandBraces(arena.allocator(), pattern.slice(), &found) catch |err| return if (err == error.TooMany) .invalid else .out_of_memory;
    names.* = types.listOf(gpa, found.items) catch |err| return .of(err);
    return .ok;
}

export fn ultar_rules_expand(rules: Text, pairs: *Text) Status {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    pairs.* = fieldsAndQueries(arena.allocator(), rules.slice()) catch |err| return .of(err);
    return .ok;
}

export fn ultar_rules_select(json: Text, query: Text, value: *Text) Status {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    value.* = selected(arena.allocator(), json.slice(), query.slice()) catch |err| return .of(err);
    return .ok;
}

fn selected(arena: std.mem.Allocator, json: []const u8, query: []const u8) error{ OutOfMemory, Invalid }!Text {
    var problem: []const u8 = "";
    const rules = try utix.Rules.parse(arena, &.{try arena.print("json:{s}", .{query})}, &problem);
    var extractor: indexer.metadata.Extractor = .{ .rules = rules };
    const values = try arena.alloc([]const u8, rules.queries.len);
    @memset(values, utix.msgpack.nil);
    _ = indexer.metadata.spread(try extractor.extract(arena, rules.rules[0], json), &rules.rules[0], values);
    var decoder: utix.msgpack.Decoder = .{ .rest = values[0] };
    var text: std.Io.Writer.Allocating = .init(arena);
    utix.json.fromMsgpack(&text.writer, &decoder) catch return error.OutOfMemory;
    return .of(try gpa.dupe(u8, text.written()));
}

fn fieldsAndQueries(arena: std.mem.Allocator, list: []const u8) error{ OutOfMemory, Invalid }!Text {
    var problem: []const u8 = "";
    var pairs: std.ArrayList([]const u8) = .empty;
    for ((try utix.Rules.parse(arena, try types.items(arena, list), &problem)).rules) |rule| {
        for (rule.queries) |query| try pairs.appendSlice(arena, &.{ rule.field, query });
    }
    return types.listOf(gpa, pairs.items);
}
