//! `zig build` gives the static ultar-index, `zig build python-bindings` the extension module,
//! and `zig build test` runs the Zig tests.

const std = @import("std");
const Config = @import("build/Config.zig");
const binary = @import("build/binary.zig");
const extension = @import("build/extension.zig");
const modules = @import("build/modules.zig");
const shake = @import("build/shake.zig");
const synthetic = @import("build/synthetic.zig");

pub fn build(b: *std.Build) void {
    const config: Config = .init(b);
    b.installArtifact(binary.add(b, config));
    b.step("python-bindings", "Build the Python extension module").dependOn(extension.add(b, config));

    const test_step = b.step("test", "Run the Zig tests");
    b.step("synthetic-shards", "Build the writer of the key benchmarks' workloads").dependOn(synthetic.add(b, config, test_step));
    b.step("shake", "Build ultar-shake, the simulator and fuzzer").dependOn(shake.add(b, config, test_step));
    const libraries: modules.Libraries = .init(b, .{ .target = config.target(b, .musl), .optimize = config.optimize });
    for (libraries.all()) |library| {
        const run = b.addRunArtifact(b.addTest(.{ .name = library.name, .root_module = library.module }));
        run.setCwd(b.path("."));
        test_step.dependOn(&run.step);
    }
}
