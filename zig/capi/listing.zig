//! `ultar_lister_*` and `ultar_cells_encode`.

const std = @import("std");
const catalog = @import("catalog");
const utix = @import("utix");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

const Lister = struct {
    reader: catalog.Reader,
    shards: *const catalog.Catalog,
    listing: catalog.Listing = .{},
    json: std.Io.Writer.Allocating,
};

const Numbers = extern struct { items: ?[*]const u64, count: usize };

const Wants = extern struct { rows: Numbers, first_row: u64, seeds: Numbers, query: Text, keys: bool, layout: bool, members: bool, sizes: bool };

const Listing = extern struct {
    keys: Text,
    values: Text,
    fields: Text,
    hashes: Numbers,
    starts: Numbers,
    ends: Numbers,
    field_counts: Numbers,
    field_bytes: Numbers,
    member_ends: Numbers,
    member_fields: Numbers,
    member_starts: Numbers,
    member_offsets: Numbers,
    member_sizes: Numbers,
    member_checksums: Numbers,
    sizes: Numbers,
    counts: catalog.Listing.Counts,
};

export fn ultar_lister_new(shards: *const catalog.Catalog, backend: Text, out: **Lister, problem: *Text) Status {
    const handle = gpa.create(Lister) catch return .out_of_memory;
    handle.* = .{ .reader = undefined, .shards = shards, .json = .init(gpa) };
    handle.reader.init(types.newLoop(backend, problem) catch |err| {
        gpa.destroy(handle);
        return .of(err);
    }, catalog.Reader.cache_bytes_walking);
    out.* = handle;
    return .ok;
}

export fn ultar_lister_list(handle: *Lister, wants: *const Wants, out: *Listing, problem: *Text) Status {
    const row_count = handle.shards.rowCount();
    const rows: catalog.Cursor.Rows = if (wants.rows.items) |items| .{ .list = items[0..wants.rows.count] } else .{
        .range = .{ .start = wants.first_row, .end = wants.first_row +| wants.rows.count },
    };
    switch (rows) {
        .list => |list| for (list) |number| if (number >= row_count) return .invalid,
        .range => |range| if (range.end > row_count) return .invalid,
    }
    var cursor: catalog.Cursor = .{ .reader = &handle.reader, .catalog = handle.shards, .rows = rows };
    defer cursor.deinit();
    handle.listing.fill(&cursor, .{
        .keys = wants.keys,
        .layout = wants.layout,
        .members = wants.members,
        .sizes = wants.sizes,
        .seeds = if (wants.seeds.items) |items| items[0..wants.seeds.count] else &.{},
        .query = if (wants.query.size > 0) wants.query.slice() else null,
    }) catch |err| return .ofReader(&handle.reader, err, problem);
    inline for (@typeInfo(catalog.Listing.Columns).@"struct".field_names) |name| {
        const items = @field(handle.listing.columns, name).items;
        @field(out, name) = if (@FieldType(Listing, name) == Text) .of(items) else .{ .items = items.ptr, .count = items.len };
    }
    out.counts = handle.listing.counts;
    return .ok;
}

export fn ultar_lister_summary(handle: *Lister, shard_index: usize, json: *Text) Status {
    if (shard_index >= handle.shards.sources.items.len) return .invalid;
    const reader = &handle.reader;
    const source = &handle.shards.sources.items[shard_index];
    const page = reader.load(reader.cache.acquireSummary(source) catch return .out_of_memory) catch |err| return .ofReader(reader, err, json);
    var decoder: utix.msgpack.Decoder = .{ .rest = if (page.is_legacy) utix.msgpack.nil else page.bytes };
    handle.json.clearRetainingCapacity();
    utix.json.fromMsgpack(&handle.json.writer, &decoder) catch |err| return switch (err) {
        error.WriteFailed => .out_of_memory,
        error.Damaged => .ofReader(reader, reader.fail(.damagedIndex(gpa, source.index_path.?, "its summary is damaged", .{})), json),
    };
    json.* = .of(handle.json.written());
    return .ok;
}

export fn ultar_lister_annex(handle: *Lister, shard_index: usize, annex: *Text) Status {
    if (shard_index >= handle.shards.sources.items.len) return .invalid;
    const reader = &handle.reader;
    const page = reader.load(reader.cache.acquireSummary(&handle.shards.sources.items[shard_index]) catch return .out_of_memory) catch |err| return .ofReader(reader, err, annex);
    var decoder: utix.msgpack.Decoder = .{ .rest = page.bytes };
    annex.* = .of(if (decoder.whole()) |_| decoder.expect(.text) catch "" else |_| "");
    return .ok;
}

export fn ultar_lister_check(handle: *Lister, first_shard: usize, shard_count: usize, problem: *Text) Status {
    const sources = handle.shards.sources.items;
    const start = @min(first_shard, sources.len);
    handle.reader.checkShards(sources[start..@min(start +| shard_count, sources.len)]) catch |err| return .ofReader(&handle.reader, err, problem);
    return .ok;
}

export fn ultar_lister_free(handle: *Lister) void {
    handle.reader.deinit();
    handle.listing.deinit(gpa);
    handle.json.deinit();
    gpa.destroy(handle);
}

export fn ultar_cells_encode(row_count: usize, columns: [*]const utix.cells.Column, column_count: usize, cells: [*]u8, cells_bytes: usize, index: *Text, facts: *utix.Manifest.Facts) Status {
    var header: utix.Header = undefined;
    const bytes = utix.cells.encode(gpa, row_count, columns[0], columns[1..column_count], cells[0..cells_bytes], &header) catch return .out_of_memory;
    index.* = .of(bytes);
    facts.* = .of(&header);
    return .ok;
}

export fn ultar_text_free(text: Text) void {
    gpa.free(text.slice());
}
