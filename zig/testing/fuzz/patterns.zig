//! Damaged patterns. A refusal takes no memory, and an expansion no more than its paths justify.

const std = @import("std");
const pattern = @import("indexer").pattern;
const Case = @import("../Case.zig");
const mutate = @import("mutate.zig");

pub fn run(case: *Case) !bool {
    var text = case.pick([]const u8, &.{ "t-{008..011}.tar", "{a,b{1,2}}/{9..0..4}", "{train,val}/*-[0-9]?.tar", "{{a,},{1..2}}{}" });
    for (0..mutate.rounds(case)) |_| text = try mutate.text(case, text, &.{ "{", "}", ",", "..", "{,}", "{0..1}", "{1..1}", "{a,", "*", "[", "]", "/", "\\" });
    // An arena that grows by halves may hold more than twice what it has given out.
    case.allow(.{ .fixed_bytes = 3 * pattern.path_bytes_max, .input_bytes = text.len });
    var arena: std.heap.ArenaAllocator = .init(case.heap.allocator());
    defer arena.deinit();
    var paths: std.ArrayList([]const u8) = .empty;
    pattern.expandBraces(arena.allocator(), text, &paths) catch {
        Case.expect(case.heap.peak_bytes == 0, "{s} is refused only after {d} bytes are spent", .{ text, case.heap.peak_bytes });
        return false;
    };
    Case.expect(paths.items.len >= 1 and paths.items.len <= pattern.path_count_max, "{s} gives {d} paths", .{ text, paths.items.len });
    var path_bytes: u64 = 0;
    for (paths.items) |path| path_bytes += path.len + @sizeOf([]const u8);
    Case.expect(case.heap.peak_bytes <= 4096 + 4 * path_bytes + 256 * text.len, "{s} takes {d} bytes for {d} of paths", .{ text, case.heap.peak_bytes, path_bytes });
    const path = try case.arena.dupeSentinel(u8, paths.items[0], 0);
    const is_plain = !pattern.hasWildcard(path) and std.mem.findScalar(u8, path, '\\') == null;
    Case.expect(pattern.matches(path, path) or !is_plain, "{s} does not match itself", .{path});
    return true;
}
