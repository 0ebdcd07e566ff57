//! `ultar_catalog_*` and `ultar_loader_*`.

const io = @import("io");
const loader = @import("loader");
const Catalog = @import("catalog").Catalog;
const scripts = @import("scripts.zig");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

pub const Loader = struct {
    engine: loader.Loader,
    current: ?*loader.Batch = null,
    script: ?*scripts.Script = null,

    fn releaseCurrent(handle: *Loader) void {
        if (handle.current) |batch| handle.engine.release(batch);
        handle.current = null;
    }
};

const Batch = extern struct {
    row_count: usize,
    rows: [*]const loader.Batch.Row,
    entries: [*]const loader.Batch.Entry,
    text: [*]const u8,
};

export fn ultar_catalog_new() ?*Catalog {
    const catalog = gpa.create(Catalog) catch return null;
    catalog.* = .init(gpa);
    return catalog;
}

export fn ultar_catalog_add(catalog: *Catalog, shards: *const types.Shards, fields: ?*const Text, renames: Text, has_own_keys: bool, is_sliced: bool, packs_folder: Text, remote: ?*io.Remote) Status {
    if (shards.count > 0) catalog.add(.{
        .paths = shards.paths.slice(),
        .index_paths = shards.index_paths.slice(),
        .facts = shards.facts[0..shards.count],
        .fields = if (fields) |list| list.slice() else null,
        .renames = renames.slice(),
        .has_own_keys = has_own_keys,
        .is_sliced = is_sliced,
        .packs_folder = if (packs_folder.size == 0) null else packs_folder.slice(),
        .storage = .{ .remote = remote },
    }) catch |err| return .of(err);
    return .ok;
}

export fn ultar_catalog_free(catalog: *Catalog) void {
    catalog.deinit();
    gpa.destroy(catalog);
}

export fn ultar_loader_new(catalog: ?*const Catalog, backend: Text, budget_bytes: u64, thread_count: u32, is_shuffled: bool, caching: io.Request.Caching, out: **Loader, problem: *Text) Status {
    var options: loader.Loader.Options = .{
        .catalog = catalog,
        .budget_bytes = @min(budget_bytes, 1 << 60),
        .thread_count = thread_count,
        .is_shuffled = is_shuffled,
        .caching = caching,
        .loop = .{ .backend = types.choose(io.Loop.Backend, "io", backend, problem) catch return .invalid },
    };
    if (catalog) |known| options.loop.depth = @intCast(@max(options.loop.depth, @min(known.remote_depth, io.Loop.depth_max)));
    const handle = gpa.create(Loader) catch return .out_of_memory;
    handle.* = .{ .engine = undefined };
    var reason: []const u8 = "";
    handle.engine.init(gpa, options, &reason) catch |err| {
        gpa.destroy(handle);
        problem.* = .of(reason);
        return .of(err);
    };
    out.* = handle;
    return .ok;
}

export fn ultar_loader_push(handle: *Loader, rows: [*]const loader.Loader.Request, row_count: usize, together: bool) Status {
    if (row_count > 0) handle.engine.push(rows[0..row_count], together) catch |err| return .of(err);
    return .ok;
}

export fn ultar_loader_push_slices(handle: *Loader, slices: [*]const loader.Loader.Slice, count: usize) Status {
    if (count > 0) handle.engine.pushSlices(slices[0..count]) catch |err| return .of(err);
    return .ok;
}

export fn ultar_loader_offer_destinations(handle: *Loader, size_min: usize, allocate: @FieldType(loader.Loader.Host, "allocate"), context: ?*anyopaque) void {
    handle.engine.offerDestinations(.{ .size_min = size_min, .allocate = allocate, .context = context });
}

export fn ultar_loader_next(handle: *Loader, milliseconds: u32, out: *Batch) Status {
    handle.releaseCurrent();
    const batch = (handle.engine.next(.after(milliseconds)) catch |err| return .of(err)) orelse return .end;
    handle.current = batch;
    out.* = .{ .row_count = batch.rows.items.len, .rows = batch.rows.items.ptr, .entries = batch.entries.items.ptr, .text = batch.text.items.ptr };
    return .ok;
}

export fn ultar_loader_failure(handle: *const Loader, row_index: usize, message: *Text) Status {
    const batch = handle.current orelse return .invalid;
    if (row_index >= batch.rows.items.len) return .invalid;
    const number = batch.rows.items[row_index].failure;
    if (number == 0) return .ok;
    message.* = .of(batch.failures.items[number - 1].text);
    return .ofFailure(batch.failures.items[number - 1]);
}

export fn ultar_loader_stats(handle: *Loader) loader.Loader.Stats {
    return handle.engine.stats();
}

export fn ultar_loader_stop(handle: *Loader) void {
    handle.releaseCurrent();
    handle.engine.stop();
    if (handle.script) |script| script.inner.abandon();
}

export fn ultar_loader_free(handle: *Loader) void {
    ultar_loader_stop(handle);
    if (handle.script) |script| script.destroy();
    gpa.destroy(handle);
}
