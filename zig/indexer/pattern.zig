//! Expands the patterns that name shards: `{000..127}`, `{train,val}`, and `*`, `?` and `[...]`.

const std = @import("std");
const Allocator = std.mem.Allocator;

/// Ten times the largest datasets. It is checked by counting, before anything is expanded.
pub const path_count_max = 1_000_000;

/// The same for all the paths together: a million of the length of a long URL.
pub const path_bytes_max = 128 << 20;

/// Bounds the recursion; a path has a handful of groups.
const group_count_max = 64;

pub const Error = Allocator.Error || error{TooMany};

/// Appends the paths, in the order in which a shell gives them. Braces that hold neither a range
/// nor a comma stand for themselves.
pub fn expandBraces(arena: Allocator, pattern: []const u8, paths: *std.ArrayList([]const u8)) Error!void {
    if (std.mem.countScalar(u8, pattern, '{') > group_count_max or count(pattern) > path_count_max) return error.TooMany;
    if (count(pattern) *| longest(pattern) > path_bytes_max) return error.TooMany;
    try paths.ensureUnusedCapacity(arena, count(pattern));
    try expand(arena, try arena.alloc(u8, longest(pattern)), 0, try Node.parse(arena, pattern, null), paths);
}

fn count(pattern: []const u8) u64 {
    const group = Group.find(pattern) orelse return 1;
    var sum: u64 = 0;
    if (Range.parse(group.inside)) |range| sum = range.count() else {
        var choices: Choices = .{ .rest = group.inside };
        while (choices.next()) |choice| sum +|= count(choice);
    }
    return sum *| count(group.after);
}

/// At least the length of the longest path.
fn longest(pattern: []const u8) u64 {
    const group = Group.find(pattern) orelse return pattern.len;
    var most: u64 = 0;
    if (Range.parse(group.inside)) |range| most = @max(range.width, std.fmt.count("{d}", .{@max(range.first, range.last)})) else {
        var choices: Choices = .{ .rest = group.inside };
        while (choices.next()) |choice| most = @max(most, longest(choice));
    }
    return group.before.len + most + longest(group.after);
}

/// A pattern that is parsed once, and not again for each path: plain text, and what may follow it.
const Node = struct {
    text: []const u8,
    then: union(enum) { end, range: struct { Range, *const Node }, choices: []const *const Node },

    /// `sequel` follows the pattern, which may be a choice within another.
    fn parse(arena: Allocator, pattern: []const u8, sequel: ?*const Node) Allocator.Error!*const Node {
        if (pattern.len == 0) if (sequel) |next| return next;
        const node = try arena.create(Node);
        const group = Group.find(pattern) orelse {
            node.* = .{ .text = pattern, .then = if (sequel) |next| .{ .choices = try arena.dupe(*const Node, &.{next}) } else .end };
            return node;
        };
        const after = try parse(arena, group.after, sequel);
        var nodes: std.ArrayList(*const Node) = .empty;
        var choices: Choices = .{ .rest = group.inside };
        const range = Range.parse(group.inside);
        if (range == null) while (choices.next()) |choice| try nodes.append(arena, try parse(arena, choice, after));
        node.* = .{ .text = group.before, .then = if (range) |present| .{ .range = .{ present, after } } else .{ .choices = nodes.items } };
        return node;
    }
};

/// The path so far is `buffer[0..done_bytes]`. Only finished paths take memory.
fn expand(arena: Allocator, buffer: []u8, done_bytes: usize, node: *const Node, paths: *std.ArrayList([]const u8)) Allocator.Error!void {
    const end = done_bytes + node.text.len;
    @memcpy(buffer[done_bytes..end], node.text);
    switch (node.then) {
        .end => try paths.append(arena, try arena.dupe(u8, buffer[0..end])),
        .choices => |choices| for (choices) |choice| try expand(arena, buffer, end, choice, paths),
        .range => |then| {
            const range, const after = then;
            for (0..range.count()) |i| {
                const number = if (range.first <= range.last) range.first + i * range.step else range.first - i * range.step;
                const digits = std.mem.print(buffer[end..], "{d:0>[1]}", .{ number, range.width }) catch unreachable;
                try expand(arena, buffer, end + digits.len, after, paths);
            }
        },
    }
}

const Group = struct {
    before: []const u8,
    inside: []const u8,
    after: []const u8,

    fn find(pattern: []const u8) ?Group {
        for (pattern, 0..) |byte, open| {
            if (byte != '{') continue;
            const rest = pattern[open + 1 ..];
            const inside = rest[0 .. findUnnested(rest, '}') orelse continue];
            if (Range.parse(inside) == null and findUnnested(inside, ',') == null) continue;
            return .{ .before = pattern[0..open], .inside = inside, .after = rest[inside.len + 1 ..] };
        }
        return null;
    }
};

const Choices = struct {
    rest: ?[]const u8,

    fn next(choices: *Choices) ?[]const u8 {
        const rest = choices.rest orelse return null;
        const comma = findUnnested(rest, ',');
        choices.rest = if (comma) |at| rest[at + 1 ..] else null;
        return rest[0 .. comma orelse rest.len];
    }
};

const Range = struct {
    first: u64,
    last: u64,
    step: u64,
    width: usize,

    fn parse(inside: []const u8) ?Range {
        const first, const rest = std.mem.cut(u8, inside, "..") orelse return null;
        const last, const step = std.mem.cut(u8, rest, "..") orelse .{ rest, "1" };
        for ([_][]const u8{ first, last, step }) |digits| if (std.mem.findNone(u8, digits, "0123456789") != null) return null;
        const is_padded = (first.len > 1 and first[0] == '0') or (last.len > 1 and last[0] == '0');
        return .{
            .first = std.fmt.parseUnsigned(u64, first, 10) catch return null,
            .last = std.fmt.parseUnsigned(u64, last, 10) catch return null,
            .step = @max(1, std.fmt.parseUnsigned(u64, step, 10) catch return null),
            .width = if (is_padded) @max(first.len, last.len) else 0,
        };
    }

    fn count(range: Range) u64 {
        return (@max(range.first, range.last) - @min(range.first, range.last)) / range.step +| 1;
    }
};

fn findUnnested(text: []const u8, wanted: u8) ?usize {
    var depth: usize = 0;
    for (text, 0..) |byte, i| {
        if (byte == wanted and depth == 0) return i;
        if (byte == '{') depth += 1 else if (byte == '}') depth -|= 1;
    }
    return null;
}

pub fn hasWildcard(path: []const u8) bool {
    return std.mem.findAny(u8, path, "*?[") != null;
}

/// The head of `glob_t` is the same in glibc and musl.
const Glob = extern struct { count: usize = 0, paths: [*]const [*:0]const u8 = undefined, rest: [16]usize = @splat(0) };
extern "c" fn glob(pattern: [*:0]const u8, flags: c_int, on_error: *const fn ([*:0]const u8, c_int) callconv(.c) c_int, result: *Glob) c_int;
extern "c" fn globfree(result: *Glob) void;

extern "c" fn fnmatch(pattern: [*:0]const u8, path: [*:0]const u8, flags: c_int) c_int;

/// As `expandWildcards` would have it.
pub fn matches(pattern: [:0]const u8, path: [:0]const u8) bool {
    const keeps_slashes = 1 << 0;
    const keeps_leading_dots = 1 << 2;
    return fnmatch(pattern, path, keeps_slashes | keeps_leading_dots) == 0;
}

/// Set with `error.Unlisted`. `glob` gives its callback no context.
pub threadlocal var unlisted_errno: std.os.linux.E = .SUCCESS;

/// As in a shell, what is no folder or is not ours to list has no matches. Any other failure
/// would leave shards out in silence.
fn stopsAt(_: [*:0]const u8, errno: c_int) callconv(.c) c_int {
    unlisted_errno = @fromBackingInt(@intCast(errno));
    return switch (unlisted_errno) {
        .NOENT, .NOTDIR, .ACCES, .LOOP, .NAMETOOLONG => 0,
        else => 1,
    };
}

/// The paths that match, in no particular order.
pub fn expandWildcards(arena: Allocator, pattern: [:0]const u8) (Allocator.Error || error{Unlisted})![][]const u8 {
    const no_sort = 1 << 2;
    const no_space = 1;
    const aborted = 2;
    var result: Glob = .{};
    const status = glob(pattern, no_sort, stopsAt, &result);
    defer globfree(&result);
    if (status == no_space) return error.OutOfMemory;
    if (status == aborted) return error.Unlisted;
    const paths = try arena.alloc([]const u8, result.count);
    for (paths, 0..) |*path, i| path.* = try arena.dupe(u8, std.mem.span(result.paths[i]));
    return paths;
}

fn expectExpansion(expected: []const u8, pattern: []const u8) !void {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    var paths: std.ArrayList([]const u8) = .empty;
    try expandBraces(arena.allocator(), pattern, &paths);
    try std.testing.expectEqualStrings(expected, try std.mem.join(arena.allocator(), " ", paths.items));
    try std.testing.expectEqual(paths.items.len, count(pattern));
}

test "braces expand as in a shell" {
    try expectExpansion("t-008.tar t-009.tar t-010.tar", "t-{008..010}.tar");
    try expectExpansion("10 8", "{10..7..2}");
    try expectExpansion("a/0 a/1 b1/0 b1/1 b2/0 b2/1", "{a,b{1,2}}/{0..1}");
    try expectExpansion("{a}{1..x}{", "{a}{1..x}{");
}

test "a pattern past the limit is refused before it is expanded" {
    try std.testing.expectEqual(path_count_max, count("{1..1000}{1..1000}"));
    for ([_][]const u8{ "{0..1000}{1..1000}", "{0..18446744073709551615}{0..9}", "{1..1000000}" ++ @as([128]u8, @splat('a')) }) |pattern| {
        try std.testing.expectError(error.TooMany, expectExpansion("", pattern));
    }
}
