//! `ultar-shake`, the simulator and fuzzer, and its short runs among the tests.

const std = @import("std");
const Config = @import("Config.zig");
const modules = @import("modules.zig");

pub fn add(b: *std.Build, config: Config, test_step: *std.Build.Step) *std.Build.Step {
    // Most of what it finds, it finds by a safety check.
    const options: std.Build.Module.CreateOptions = .{ .target = config.target(b, .musl), .optimize = if (config.optimize == .debug) .debug else .safe };
    const libraries: modules.Libraries = .init(b, options);
    const program = b.addExecutable(.{ .name = "ultar-shake", .root_module = modules.create(b, options, "zig/testing/main.zig", &libraries.all()) });
    for ([_][]const []const u8{ &.{ "simulate", "--seeds", "0..2000" }, &.{ "fuzz", "all", "--inputs", "500", "--seed", "0" } }) |arguments| {
        const run = b.addRunArtifact(program);
        run.addArgs(arguments);
        run.expectExitCode(0);
        test_step.dependOn(&run.step);
    }
    return &b.addInstallArtifact(program, .{}).step;
}
