//! Meta rules, such as `.json:.label;.size[0]`: which values of which members become columns.

const std = @import("std");
const Allocator = std.mem.Allocator;
const msgpack = @import("msgpack.zig");
const Rules = @This();

rules: []const Rule = &.{},
/// The queries of all rules, in order. Each is one column.
queries: []const []const u8 = &.{},

/// A member is held whole while it is parsed. Annotation files of a long video reach a few MiB.
pub const json_bytes_max = 32 * 1024 * 1024;

pub const Rule = struct {
    /// Without the dot.
    field: []const u8,
    queries: []const []const u8,
    /// The column of the first query.
    column_index: usize,
};

/// Everything lives in `arena` or in `texts`. On `error.Invalid`, `problem` says what is wrong.
pub fn parse(arena: Allocator, texts: []const []const u8, problem: *[]const u8) error{ OutOfMemory, Invalid }!Rules {
    var rules: std.ArrayList(Rule) = .empty;
    var queries: std.ArrayList([]const u8) = .empty;
    for (texts, 0..) |text, rule_index| {
        const head, const tail = std.mem.cutScalar(u8, text, ':') orelse .{ "", "" };
        const spelled = std.mem.trim(u8, head, " ");
        const field = std.mem.cutPrefix(u8, spelled, ".") orelse spelled;
        const column_index = queries.items.len;
        if (find(.{ .rules = rules.items }, field) != null) {
            return refuse(arena, problem, "two meta rules name the field .{s}; join their queries with ';'", .{field});
        }
        var parts = std.mem.splitScalar(u8, tail, ';');
        while (parts.next()) |part| {
            const query = std.mem.trim(u8, part, " ");
            if (query.len == 0) continue;
            var path: Path = .{ .rest = query };
            while (path.next() catch {
                return refuse(arena, problem, "the query '{s}' is not a path such as .label or .a.b[0]", .{query});
            }) |_| {}
            for (queries.items) |earlier| if (std.mem.eql(u8, earlier, query)) {
                return refuse(arena, problem, "the query '{s}' is given twice, but can name only one column", .{query});
            };
            try queries.append(arena, query);
        }
        if (field.len == 0 or queries.items.len == column_index) {
            return refuse(arena, problem, "the meta rule '{s}' is not of the form '.json:.label;.width'", .{texts[rule_index]});
        }
        const own = try arena.dupe([]const u8, queries.items[column_index..]);
        try rules.append(arena, .{ .field = field, .queries = own, .column_index = column_index });
    }
    return .{ .rules = rules.items, .queries = queries.items };
}

fn refuse(arena: Allocator, problem: *[]const u8, comptime format: []const u8, args: anytype) error{ OutOfMemory, Invalid } {
    problem.* = try arena.print(format, args);
    return error.Invalid;
}

pub fn find(rules: Rules, field: []const u8) ?*const Rule {
    for (rules.rules) |*rule| if (std.ascii.eqlIgnoreCase(rule.field, field)) return rule;
    return null;
}

/// The encoding of what `query` selects in `document`, which must be valid msgpack.
pub fn select(document: []const u8, query: []const u8) []const u8 {
    var selected = document;
    var path: Path = .{ .rest = query };
    while (path.next() catch unreachable) |step| selected = descend(selected, step) catch unreachable;
    return selected;
}

fn descend(value: []const u8, step: Path.Step) msgpack.Error![]const u8 {
    var decoder: msgpack.Decoder = .{ .rest = value };
    const token = try decoder.next();
    var found: []const u8 = msgpack.nil;
    if (step == .key and token == .map) {
        // Of two equal keys the last holds, as in Python and jq.
        for (0..token.map) |_| {
            const matches = std.mem.eql(u8, try decoder.expect(.text), step.key);
            const item = try decoder.whole();
            if (matches) found = item;
        }
    } else if (step == .index and token == .array and step.index < token.array) {
        for (0..step.index + 1) |_| found = try decoder.whole();
    }
    return found;
}

/// Steps of `.key`, `."any key"` and `[0]`. A lone `.` is the whole document.
const Path = struct {
    rest: []const u8,
    started: bool = false,

    const Step = union(enum) { key: []const u8, index: u32 };

    fn next(path: *Path) error{Invalid}!?Step {
        if (!path.started and (std.mem.eql(u8, path.rest, ".") or std.mem.startsWith(u8, path.rest, ".["))) {
            path.rest = path.rest[1..];
        }
        path.started = true;
        if (path.rest.len == 0) return null;
        if (std.mem.cutPrefix(u8, path.rest, "[")) |inside| {
            const digits, path.rest = std.mem.cutScalar(u8, inside, ']') orelse return error.Invalid;
            return .{ .index = std.fmt.parseUnsigned(u32, digits, 10) catch return error.Invalid };
        }
        if (std.mem.cutPrefix(u8, path.rest, ".\"")) |inside| {
            const key, path.rest = std.mem.cutScalar(u8, inside, '"') orelse return error.Invalid;
            return .{ .key = key };
        }
        const inside = std.mem.cutPrefix(u8, path.rest, ".") orelse return error.Invalid;
        // A comma is nearly always a mistaken separator, and would select nothing in silence.
        const end = std.mem.findAny(u8, inside, ".[],") orelse inside.len;
        if (end == 0) return error.Invalid;
        path.rest = inside[end..];
        return .{ .key = inside[0..end] };
    }
};
