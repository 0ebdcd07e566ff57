//! `_native.abi3.so`: the C interface, cffi's glue for it, and the loop that builds Python rows.

const std = @import("std");
const Config = @import("Config.zig");
const modules = @import("modules.zig");

pub fn add(b: *std.Build, config: Config) *std.Build.Step {
    const options: std.Build.Module.CreateOptions = .{
        .target = config.target(b, config.python_abi),
        .optimize = config.optimize,
        .strip = config.strip,
        .pic = true,
    };
    const libraries: modules.Libraries = .init(b, options);
    const module = modules.create(b, options, "zig/capi/root.zig", &libraries.all());

    const generate = b.addSystemCommand(&.{config.python});
    generate.addFileArg(b.path("build/generate_glue.py"));
    generate.addFileArg(b.path("zig/capi/ultar.h"));
    const glue = generate.addOutputDirectoryArg("glue");
    const flags = [_][]const u8{ "-DPy_LIMITED_API=0x030b0000", "-DNDEBUG", "-fvisibility=hidden" };
    // `rows.c` has the module's entry point, and calls cffi's under this name.
    module.addCSourceFile(.{ .file = glue.path(b, "glue.c"), .flags = &(flags ++ .{"-DPyInit__native=ultar_init_cffi"}) });
    module.addCSourceFiles(.{
        .root = b.path("zig/capi"),
        .files = &.{ "columns.c", "entries.c", "destinations.c", "row_state.c", "rows.c" },
        .flags = &(flags ++ .{ "-Wall", "-Werror", "-fno-builtin-mempcpy" }),
    });
    module.addIncludePath(b.path("zig/capi"));
    module.addSystemIncludePath(glue.path(b, "include"));

    if (config.arch == .x86_64) {
        var wide = options;
        var query = options.target.?.query;
        query.cpu_features_add = std.Target.x86.featureSet(&.{.avx2});
        wide.target = b.resolveTargetQuery(query);
        module.addObject(b.addObject(.{ .name = "wide", .root_module = modules.create(b, wide, "zig/pixels/wide.zig", &.{}), .use_llvm = true }));
    }

    const library = b.addLibrary(.{ .name = "native", .root_module = module, .linkage = .dynamic, .use_llvm = true });
    library.linker_allow_shlib_undefined = true;
    return &b.addInstallLibFile(library.getEmittedBin(), "_native.abi3.so").step;
}
