//! Resizes a box of an RGB picture with a triangle filter, which widens as the picture shrinks.
//!
//! It is Pillow's bilinear filter. No operation is fused, so every processor gives the same pixels.

const std = @import("std");
const Allocator = std.mem.Allocator;

/// `ultar_picture` in ultar.h. Its rows lie side by side, with three bytes for each pixel.
pub const Picture = extern struct { data: [*]u8, width: u32, height: u32 };

/// `ultar_span` in ultar.h: where the first pixel starts and the last ends. Reversed, it mirrors.
pub const Span = extern struct {
    from: f64,
    to: f64,

    pub fn isWithin(span: Span, count: u32) bool {
        const limit: f64 = @floatFromInt(count);
        return count > 0 and span.from >= 0 and span.to >= 0 and span.from <= limit and span.to <= limit;
    }
};

const Pixel = @Vector(4, f32);
const lane_count = 16;

/// The spans must lie within `source`, and `target` must not be empty.
pub fn resize(gpa: Allocator, source: Picture, across: Span, down: Span, target: Picture) Allocator.Error!void {
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    const columns: Filter = try .init(arena.allocator(), across, source.width, target.width);
    const rows: Filter = try .init(arena.allocator(), down, source.height, target.height);
    const left = @min(columns.starts[0], columns.starts[target.width - 1]);
    const right = @max(columns.starts[0], columns.starts[target.width - 1]) + columns.tap_count;
    // A pixel is loaded and stored with a fourth value, which is of no account.
    const line = try arena.allocator().alloc(f32, 3 * (right - left) + 1);
    const sums = try arena.allocator().alloc(f32, 3 * @as(usize, target.width) + 1);
    line[line.len - 1] = 0;
    const row_bytes = 3 * @as(usize, source.width);
    for (rows.starts, 0..) |top, y| {
        blendRows(source.data + top * row_bytes + 3 * left, row_bytes, rows.weightsOf(y), line[0 .. line.len - 1]);
        switch (columns.tap_count) {
            inline 1...4 => |tap_count| blendColumns(line, left, columns, tap_count, sums),
            else => blendColumns(line, left, columns, columns.tap_count, sums),
        }
        round(sums[0 .. sums.len - 1], target.data + y * (sums.len - 1));
    }
}

/// For each pixel of the target along one axis, the weights of some neighbours in the source.
const Filter = struct {
    starts: []usize,
    weights: []f32,
    tap_count: usize,

    fn init(arena: Allocator, span: Span, source_count: u32, target_count: u32) Allocator.Error!Filter {
        const step = (span.to - span.from) / @as(f64, @floatFromInt(target_count));
        const radius = @max(1, @abs(step));
        const tap_count = @min(source_count, @as(usize, @intFromFloat(@ceil(2 * radius))));
        const starts = try arena.alloc(usize, target_count);
        const weights = try arena.alloc(f32, @as(usize, target_count) * tap_count);
        for (starts, 0..) |*start, i| {
            const center = span.from + (@as(f64, @floatFromInt(i)) + 0.5) * step - 0.5;
            start.* = @min(source_count - tap_count, @as(usize, @intFromFloat(@max(0, center - radius + 1))));
            const own = weights[i * tap_count ..][0..tap_count];
            var sum: f64 = 0;
            for (own, start.*..) |*weight, place| {
                weight.* = @floatCast(@max(0, 1 - @abs(@as(f64, @floatFromInt(place)) - center) / radius));
                sum += weight.*;
            }
            for (own) |*weight| weight.* = @floatCast(weight.* / sum);
        }
        return .{ .starts = starts, .weights = weights, .tap_count = tap_count };
    }

    fn weightsOf(filter: Filter, i: usize) []const f32 {
        return filter.weights[i * filter.tap_count ..][0..filter.tap_count];
    }
};

fn blendRows(first: [*]const u8, row_bytes: usize, weights: []const f32, line: []f32) void {
    var x: usize = 0;
    inline for (.{ lane_count, 1 }) |count| while (x + count <= line.len) : (x += count) {
        var sum: @Vector(count, f32) = @splat(0);
        var row = first + x;
        for (weights) |weight| {
            const bytes: @Vector(count, u8) = row[0..count].*;
            sum += @as(@TypeOf(sum), @floatFromInt(bytes)) * @as(@TypeOf(sum), @splat(weight));
            row += row_bytes;
        }
        line[x..][0..count].* = sum;
    };
}

inline fn blendColumns(line: []const f32, left: usize, filter: Filter, tap_count: usize, sums: []f32) void {
    // `resize` has sized the buffers by these starts.
    @setRuntimeSafety(false);
    for (filter.starts, 0..) |start, x| {
        var sum: Pixel = @splat(0.5);
        for (0..tap_count) |tap| {
            const pixel: Pixel = line[3 * (start - left + tap) ..][0..4].*;
            sum += pixel * @as(Pixel, @splat(filter.weights[x * tap_count + tap]));
        }
        sums[3 * x ..][0..4].* = sum;
    }
}

fn round(sums: []const f32, bytes: [*]u8) void {
    // Weights are finite and add up to one, so each sum fits.
    @setRuntimeSafety(false);
    var x: usize = 0;
    inline for (.{ lane_count, 1 }) |count| while (x + count <= sums.len) : (x += count) {
        const whole: @Vector(count, i32) = @intFromFloat(@as(@Vector(count, f32), sums[x..][0..count].*));
        const clamped = @min(@max(whole, @as(@TypeOf(whole), @splat(0))), @as(@TypeOf(whole), @splat(255)));
        bytes[x..][0..count].* = @as(@Vector(count, u8), @intCast(clamped));
    };
}

test "a whole picture of the same size is copied, or mirrored" {
    var given = [_]u8{ 1, 2, 3, 4, 5, 6, 7, 8, 9, 250, 251, 255 };
    var made: [12]u8 = undefined;
    const source: Picture = .{ .data = &given, .width = 2, .height = 2 };
    const target: Picture = .{ .data = &made, .width = 2, .height = 2 };
    try resize(std.testing.allocator, source, .{ .from = 0, .to = 2 }, .{ .from = 0, .to = 2 }, target);
    try std.testing.expectEqualSlices(u8, &given, &made);
    try resize(std.testing.allocator, source, .{ .from = 2, .to = 0 }, .{ .from = 0, .to = 2 }, target);
    try std.testing.expectEqualSlices(u8, &.{ 4, 5, 6, 1, 2, 3, 250, 251, 255, 7, 8, 9 }, &made);
}

test "any box of a plain picture keeps its colour, and reads nothing around the picture" {
    var generator: std.Random.DefaultPrng = .init(0);
    const random = generator.random();
    for (0..500) |_| {
        var sides: [4]u32 = undefined;
        for (&sides) |*side| side.* = random.intRangeAtMost(u32, 1, 40);
        var memory: [3 * 42 * 42]u8 = @splat(0);
        @memset(memory[123..][0 .. 3 * sides[0] * sides[1]], 200);
        var spans: [2]Span = undefined;
        for (&spans, sides[0..2]) |*span, side| {
            const limit: f64 = @floatFromInt(side);
            span.* = .{ .from = limit * random.float(f64), .to = if (random.boolean()) limit else 0 };
        }
        var made: [3 * 41 * 41]u8 = @splat(7);
        const source: Picture = .{ .data = memory[123..], .width = sides[0], .height = sides[1] };
        try resize(std.testing.allocator, source, spans[0], spans[1], .{ .data = &made, .width = sides[2], .height = sides[3] });
        for (made, 0..) |value, i| try std.testing.expectEqual(@as(u8, if (i < 3 * sides[2] * sides[3]) 200 else 7), value);
    }
}
