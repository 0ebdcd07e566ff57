//! The same code as an object of its own, which is compiled for processors that have AVX2.

const std = @import("std");
const pixels = @import("root.zig");

comptime {
    @export(&resize, .{ .name = "ultar_resize_wide", .visibility = .hidden });
}

fn resize(source: *const pixels.Picture, across: *const pixels.Span, down: *const pixels.Span, target: *const pixels.Picture) callconv(.c) bool {
    pixels.resize(std.heap.c_allocator, source.*, across.*, down.*, target.*) catch return false;
    return true;
}
