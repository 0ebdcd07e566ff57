//! `ultar_resize`.

const builtin = @import("builtin");
const io = @import("io");
const pixels = @import("pixels");
const types = @import("types.zig");

export fn ultar_resize(source: *const pixels.Picture, across: *const pixels.Span, down: *const pixels.Span, target: *const pixels.Picture) types.Status {
    if (!across.isWithin(source.width) or !down.isWithin(source.height) or target.width == 0 or target.height == 0) return .invalid;
    if (builtin.cpu.arch == .x86_64 and !builtin.is_test and io.x86.features().avx2) return if (ultar_resize_wide(source, across, down, target)) .ok else .out_of_memory;
    pixels.resize(types.gpa, source.*, across.*, down.*, target.*) catch return .out_of_memory;
    return .ok;
}

extern fn ultar_resize_wide(*const pixels.Picture, *const pixels.Span, *const pixels.Span, *const pixels.Picture) bool;
