//! What one seed has to work with: its choices, its storage and its memory.

const std = @import("std");
const io = @import("io");
const Heap = @import("Heap.zig");
const Case = @This();

/// For the harness. The code under test gets `heap`.
arena: std.mem.Allocator,
random: std.Random,
heap: *Heap,
storage: io.Simulator,

/// A failure is a panic, so that it is reported like those of the code under test.
pub fn expect(holds: bool, comptime format: []const u8, args: anytype) void {
    if (!holds) std.debug.panic(format, args);
}

pub fn oneIn(case: *Case, count: usize) bool {
    return case.below(count) == 0;
}

pub fn below(case: *Case, end: usize) usize {
    return case.random.uintLessThan(usize, end);
}

pub fn pick(case: *Case, comptime T: type, choices: []const T) T {
    return choices[case.below(choices.len)];
}

pub fn loopOptions(case: *Case) io.Loop.Options {
    return .{ .depth = case.pick(u32, &.{ 1, 2, 3, 8, 32 }), .simulator = &case.storage };
}

/// Half of the time, storage or memory fails from here on. Short and interrupted reads are no faults.
pub fn brewFaults(case: *Case) void {
    case.calm();
    case.storage.hiccup_rate = case.pick(u8, &.{ 0, 40, 160 });
    if (case.oneIn(2)) return;
    case.storage.failure_rate = case.pick(u8, &.{ 0, 0, 8, 50 });
    case.storage.refusal_rate = case.pick(u8, &.{ 0, 0, 12, 70 });
    case.heap.grant_count = case.below(case.pick(usize, &.{ 30, 100, 400 }));
    case.heap.refusal_count = case.pick(u64, &.{ 0, 0, 1, 1, 3, std.math.maxInt(u64) });
}

pub fn calm(case: *Case) void {
    case.storage.failure_rate = 0;
    case.storage.refusal_rate = 0;
    case.storage.event = null;
    case.heap.refusal_count = 0;
}

/// An error needs a cause: this must have grown since the work began.
pub fn faultCount(case: *const Case) u64 {
    return case.storage.fault_count + case.heap.refused_count;
}

/// Bounds the memory for an input. `fixed_bytes` is what the code may take for any input at all.
pub fn allow(case: *Case, sizes: struct { fixed_bytes: u64, input_bytes: u64 }) void {
    case.heap.bytes_max = sizes.fixed_bytes + 64 * sizes.input_bytes;
}
