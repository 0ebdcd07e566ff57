//! The implementation of ultar.h. It only converts and forwards.

const std = @import("std");
const io = @import("io");
const loader = @import("loader");
const utix = @import("utix");
const types = @import("types.zig");

pub const std_options: std.Options = .{ .signal_stack_size = null };

comptime {
    _ = @import("command.zig");
    _ = @import("finding.zig");
    _ = @import("indexing.zig");
    _ = @import("listing.zig");
    _ = @import("names.zig");
    _ = @import("orders.zig");
    _ = @import("reading.zig");
    _ = @import("remote.zig");
    _ = @import("resizing.zig");
    _ = @import("scripts.zig");
    _ = @import("storing.zig");

    // rows.c asserts the same sizes of the header's side.
    std.debug.assert(@sizeOf(loader.Batch.Row) == 32 and @sizeOf(loader.Batch.Entry) == 32);
    std.debug.assert(@sizeOf(loader.Order) == 32 and @sizeOf(loader.blend.Source) == 64);
    std.debug.assert(@sizeOf(utix.Manifest.Facts) == 48 and @sizeOf(loader.Loader.Stats) == 48);
    std.debug.assert(@sizeOf(io.Remote.Taken) == 56);
}

export fn ultar_header() types.Text {
    return .of(@embedFile("ultar.h"));
}
