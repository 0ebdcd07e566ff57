//! Names the case that has panicked, crashed or hung, and the command that replays it.

const std = @import("std");
const posix = std.posix;

/// Of the clock, since a hang may be asleep. The slowest case takes well under one.
const seconds_max = 20;

var current: struct { target: ?[]const u8 = null, seed: u64 = 0 } = .{};
var seconds: std.atomic.Value(u32) = .init(0);

pub fn start() void {
    posix.sigaction(.ALRM, &.{ .handler = .{ .handler = onSecond }, .mask = posix.sigemptyset(), .flags = posix.SA.RESTART }, null);
    _ = std.c.alarm(1);
}

/// `target` is null for the simulation.
pub fn enter(target: ?[]const u8, seed: u64) void {
    current = .{ .target = target, .seed = seed };
    seconds.store(0, .monotonic);
}

pub fn onPanic(message: []const u8, address: ?usize) noreturn {
    printReplay();
    std.debug.defaultPanic(message, address orelse @returnAddress());
}

pub fn onSegfault(address: ?usize, name: []const u8, context: ?std.debug.CpuContextPtr) noreturn {
    printReplay();
    std.debug.defaultHandleSegfault(address, name, context);
}

fn onSecond(_: posix.SIG) callconv(.c) void {
    if (seconds.fetchAdd(1, .monotonic) == seconds_max) @panic("it hangs");
    _ = std.c.alarm(1);
}

fn printReplay() void {
    std.debug.print("seed {d} has failed; replay it with: ultar-shake ", .{current.seed});
    if (current.target) |target| return std.debug.print("fuzz {s} --seed {d} --inputs 1\n", .{ target, current.seed });
    std.debug.print("simulate --seeds {d}..{d}\n", .{ current.seed, current.seed +% 1 });
}
