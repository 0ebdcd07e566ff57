//! `synthetic-shards`, which writes the workloads of the key benchmarks.

const std = @import("std");
const Config = @import("Config.zig");
const modules = @import("modules.zig");

pub fn add(b: *std.Build, config: Config, test_step: *std.Build.Step) *std.Build.Step {
    const options: std.Build.Module.CreateOptions = .{ .target = config.target(b, .musl), .optimize = .fast, .strip = true };
    const libraries: modules.Libraries = .init(b, options);
    const module = modules.create(b, options, "benchmarks/keys/synthetic_shards.zig", &libraries.all());
    // Without a use of its file, it is only analysed, which is quick.
    test_step.dependOn(&b.addExecutable(.{ .name = "synthetic-shards", .root_module = module }).step);
    return &b.addInstallArtifact(b.addExecutable(.{ .name = "synthetic-shards", .root_module = module }), .{}).step;
}
