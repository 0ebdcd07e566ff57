//! `ultar_chunk_*` and `ultar_index_place`.

const std = @import("std");
const chunk = @import("chunk");
const utix = @import("utix");
const types = @import("types.zig");

export fn ultar_chunk_cut(data: [*]const u8, size: usize, is_last: bool, ends: [*]u64, end_count_max: usize) usize {
    var offset: usize = 0;
    for (ends[0..end_count_max], 0..) |*end, count| {
        offset += chunk.cut(data[offset..size], is_last) orelse return count;
        end.* = offset;
    }
    return end_count_max;
}

export fn ultar_chunk_check(data: [*]const u8, size: usize) u32 {
    return utix.cells.check(data[0..size]);
}

export fn ultar_index_place(index: types.Text, placements: types.Text, placed: *types.Text) types.Status {
    if (placements.size % @sizeOf(utix.placed.Placement) != 0) return .invalid;
    const bytes = utix.placed.place(types.gpa, index.slice(), std.mem.bytesAsSlice(utix.placed.Placement, placements.slice())) catch |err| {
        return if (err == error.OutOfMemory) .out_of_memory else .invalid;
    };
    placed.* = .of(bytes);
    return .ok;
}
