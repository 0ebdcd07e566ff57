//! `ultar_resize`.

const pixels = @import("pixels");
const types = @import("types.zig");

export fn ultar_resize(source: *const pixels.Picture, across: *const pixels.Span, down: *const pixels.Span, target: *const pixels.Picture) types.Status {
    if (!across.isWithin(source.width) or !down.isWithin(source.height) or target.width == 0 or target.height == 0) return .invalid;
    pixels.resize(types.gpa, source.*, across.*, down.*, target.*) catch return .out_of_memory;
    return .ok;
}
