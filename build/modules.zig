//! The Zig libraries, and which of them may import which.

const std = @import("std");
const Module = std.Build.Module;

pub const Libraries = struct {
    tar: Module.Import,
    utix: Module.Import,
    io: Module.Import,
    archive: Module.Import,
    chunk: Module.Import,
    pixels: Module.Import,
    catalog: Module.Import,
    keys: Module.Import,
    indexer: Module.Import,
    loader: Module.Import,
    cli: Module.Import,

    pub fn init(b: *std.Build, options: Module.CreateOptions) Libraries {
        const tar = library(b, options, "tar", &.{});
        const utix = library(b, options, "utix", &.{});
        const io = library(b, options, "io", &.{});
        const archive = library(b, options, "archive", &.{});
        const catalog = library(b, options, "catalog", &.{ tar, utix, io });
        const keys = library(b, options, "keys", &.{ utix, io, catalog });
        const indexer = library(b, options, "indexer", &.{ tar, utix, io, archive, catalog, keys });
        return .{
            .tar = tar,
            .utix = utix,
            .io = io,
            .archive = archive,
            .chunk = library(b, options, "chunk", &.{}),
            .pixels = library(b, options, "pixels", &.{}),
            .catalog = catalog,
            .keys = keys,
            .indexer = indexer,
            .cli = library(b, options, "cli", &.{ tar, utix, io, catalog, indexer }),
            .loader = library(b, options, "loader", &.{ tar, utix, io, archive, catalog }),
        };
    }

    pub fn all(libraries: Libraries) [11]Module.Import {
        return .{ libraries.tar, libraries.utix, libraries.io, libraries.archive, libraries.chunk, libraries.pixels, libraries.catalog, libraries.keys, libraries.indexer, libraries.loader, libraries.cli };
    }
};

pub fn create(b: *std.Build, options: Module.CreateOptions, root: []const u8, imports: []const Module.Import) *Module {
    var own = options;
    own.root_source_file = b.path(root);
    own.imports = imports;
    own.link_libc = true;
    return b.createModule(own);
}

fn library(b: *std.Build, options: Module.CreateOptions, name: []const u8, imports: []const Module.Import) Module.Import {
    return .{ .name = name, .module = create(b, options, b.fmt("zig/{s}/root.zig", .{name}), imports) };
}
