//! The options of a build.

const std = @import("std");
const Config = @This();

arch: std.Target.Cpu.Arch,
optimize: std.lang.Optimize,
strip: bool,
version: []const u8,
/// The interpreter whose cffi and headers the extension is built with.
python: []const u8,
/// The C library of that interpreter.
python_abi: std.Target.Abi,

pub fn init(b: *std.Build) Config {
    const optimize = b.standardOptimizeOption(.{});
    const target_given = b.standardTargetOptions(.{}).result;
    return .{
        .arch = target_given.cpu.arch,
        .optimize = optimize,
        .strip = b.option(bool, "strip", "Leave out debug information") orelse (optimize != .debug),
        .version = packageVersion(),
        .python = b.option([]const u8, "python", "The Python to build the extension for") orelse "python3",
        .python_abi = b.option(std.Target.Abi, "python-abi", "gnu or musl") orelse .gnu,
    };
}

/// Always the baseline CPU, so that what is built here runs on any machine of its architecture.
pub fn target(config: Config, b: *std.Build, abi: std.Target.Abi) std.Build.ResolvedTarget {
    return b.resolveTargetQuery(.{
        .cpu_arch = config.arch,
        .cpu_model = .baseline,
        .os_tag = .linux,
        .abi = abi,
        .glibc_version = if (abi == .gnu) .{ .major = 2, .minor = 17, .patch = 0 } else null,
    });
}

fn packageVersion() []const u8 {
    _, const rest = std.mem.cut(u8, @embedFile("../python/ultar_dataloader/_version.py"), "__version__ = \"").?;
    return std.mem.sliceTo(rest, '"');
}
