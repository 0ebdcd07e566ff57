//! The static `ultar-index`.

const std = @import("std");
const Config = @import("Config.zig");
const modules = @import("modules.zig");

pub fn add(b: *std.Build, config: Config) *std.Build.Step.Compile {
    const options: std.Build.Module.CreateOptions = .{
        .target = config.target(b, .musl),
        .optimize = config.optimize,
        .strip = config.strip,
    };
    const libraries: modules.Libraries = .init(b, options);
    const module = modules.create(b, options, "zig/cli/main.zig", &.{ libraries.tar, libraries.io, libraries.indexer, libraries.cli });
    const build_options = b.addOptions();
    build_options.addOption([]const u8, "version", config.version);
    module.addOptions("build_options", build_options);
    return b.addExecutable(.{ .name = "ultar-index", .root_module = module, .linkage = .static });
}
