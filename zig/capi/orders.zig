//! `ultar_order_*`, `ultar_blend_*` and `ultar_plan_cut`.

const std = @import("std");
const loader = @import("loader");
const Status = @import("types.zig").Status;
const gpa = @import("types.zig").gpa;

const Source = loader.blend.Source;
const position_max = 1 << 63;

export fn ultar_order_at(order: *const loader.Order, epoch: u64, position: u64) u64 {
    return if (order.isValid() and position < order.row_count) order.rowAt(epoch, position) else std.math.maxInt(u64);
}

export fn ultar_order_map(order: *const loader.Order, is_inverse: bool, numbers: [*]u64, count: usize) Status {
    if (!order.isValid()) return .invalid;
    for (numbers[0..count]) |number| if (number > position_max) return .invalid;
    if (!is_inverse) order.map(numbers[0..count]) else for (numbers[0..count]) |*number| {
        const epoch, const own = .{ number.* / order.row_count, number.* % order.row_count };
        number.* = number.* - own + order.positionOf(epoch, own);
    }
    return .ok;
}

export fn ultar_blend_rows(sources: [*]Source, source_count: usize, seed: u64, first: u64, step: u64, rows: [*]u64, row_count: usize) Status {
    const blend = loader.blend.Blend.init(sources[0..source_count], seed) catch return .invalid;
    if (first +| step *| (row_count -| 1) > position_max) return .invalid;
    blend.fill(first, step, rows[0..row_count]);
    return .ok;
}

export fn ultar_blend_places(sources: [*]Source, source_count: usize, seed: u64, position: u64, places: [*]u64) Status {
    const blend = loader.blend.Blend.init(sources[0..source_count], seed) catch return .invalid;
    if (position > position_max) return .invalid;
    blend.placesAt(position, places[0..source_count]);
    return .ok;
}

export fn ultar_plan_cut(plan: loader.grouping.Plan, values: [*]const f64, row_count: u32, limits: [*]const f64, limit_count: usize, key: u64, order: [*]u32, groups: [*]loader.grouping.Group, group_count: *usize) Status {
    if (limit_count == 0) return .invalid;
    const most: f64 = if (plan == .buckets) @floatFromInt(limit_count - 1) else limits[0];
    for (values[0..row_count]) |value| if (!(value >= 0 and value <= most)) return .invalid;
    group_count.* = loader.grouping.cut(gpa, plan, values[0..row_count], limits[0..limit_count], key, order[0..row_count], groups[0..row_count]) catch return .out_of_memory;
    return .ok;
}
