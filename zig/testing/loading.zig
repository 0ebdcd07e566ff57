//! Drives the real loader over a case's storage, and compares what it gives with the model.

const std = @import("std");
const io = @import("io");
const Catalog = @import("catalog").Catalog;
const Batch = @import("loader").Batch;
const Loader = @import("loader").Loader;
const Case = @import("Case.zig");
const Shard = @import("Shard.zig");
const Upset = @import("Upset.zig");
const expect = Case.expect;

/// The rows that make up one sample.
const Sample = []const Catalog.Place;

pub fn simulate(case: *Case, catalog: *const Catalog, shards: []const Shard) !void {
    var requests: std.ArrayList(Loader.Request) = .empty;
    const samples = try case.arena.alloc(Sample, 1 + case.below(if (case.oneIn(32)) 300 else 16));
    const joins = case.oneIn(3);
    var row_number: u64 = 0;
    for (samples) |*sample| {
        row_number = if (case.oneIn(2)) (row_number + 1) % catalog.rowCount() else case.below(catalog.rowCount());
        const first = catalog.locate(row_number);
        var parts: std.ArrayList(Catalog.Place) = .empty;
        try parts.append(case.arena, first);
        if (joins) for (shards, 0..) |shard, source_index| {
            if (first.row_index < shard.rows.len and case.oneIn(2)) try parts.append(case.arena, .{ .source_index = source_index, .row_index = first.row_index });
        };
        for (parts.items, 1..) |part, count| {
            try requests.append(case.arena, .{ .row_number = @intCast(catalog.rowNumber(part)), .is_joined = count > 1, .continues = count < parts.items.len });
        }
        sample.* = parts.items;
    }

    case.brewFaults();
    defer case.calm();
    var upset: Upset = .init(case, shards, std.enums.values(Upset.Kind));
    if (case.oneIn(3)) case.storage.event = &upset.event;
    var judge: Judge = .{ .case = case, .catalog = catalog, .shards = shards, .upset = &upset, .samples = samples, .fault_count = case.faultCount() };
    const refused_count = case.heap.refused_count;
    consume(case, catalog, requests.items, &judge) catch |err| {
        if (err != error.OutOfMemory or case.heap.refused_count == refused_count) return err;
    };
}

/// Shows `judge.see` the batches, until it returns false.
pub fn consume(case: *Case, catalog: *const Catalog, requests: []const Loader.Request, judge: anytype) !void {
    const budget_bytes = @as(u64, 1) << @intCast(case.below(24));
    var loader: Loader = undefined;
    var reason: []const u8 = "";
    try loader.init(case.heap.allocator(), .{
        .catalog = catalog,
        .budget_bytes = budget_bytes,
        .thread_count = 0,
        .is_shuffled = true,
        .caching = case.pick(io.Request.Caching, &.{ .keep, .keep, .bypass_if_cold, .bypass_if_cold_and_remote }),
        .loop = case.loopOptions(),
    }, &reason);
    defer loader.stop();
    const fetcher = &loader.fetchers.items[0];
    if (case.oneIn(3)) fetcher.resolver.?.cache.bytes_max = 0;
    if (case.oneIn(3)) fetcher.files.open_count_max = 0;
    try loader.push(requests, case.oneIn(3));

    const stops_early = case.oneIn(6);
    const offers_destinations = case.oneIn(2);
    while (true) {
        // Destinations are for cached data, and for batches that the fetcher has filled and not yet claimed.
        if (offers_destinations) for (0..case.below(4)) |_| {
            loader.pipeline.waits = 0;
            loader.offerDestinations(.{ .size_min = 1 + case.below(600), .allocate = allocateDestination, .context = case });
            _ = fetcher.step(.now);
        };
        // Giving up on a wait leaves the loader at any step of its work.
        const batch = loader.next(if (stops_early) .now else .never) catch |err| {
            if (err != error.Timeout) return err;
            if (case.oneIn(30)) return else continue;
        } orelse return error.EndedEarly;
        defer loader.release(batch);
        // A batch outlives its loader.
        const stops = stops_early and case.oneIn(3);
        if (stops) loader.stop();
        if (!judge.see(batch) or stops) return;
    }
}

fn allocateDestination(context: ?*anyopaque, size: usize) callconv(.c) ?[*]u8 {
    const case: *Case = @ptrCast(@alignCast(context));
    if (size > 1 << 20 or case.oneIn(8)) return null;
    return (case.arena.alloc(u8, size) catch return null).ptr;
}

const Judge = struct {
    case: *Case,
    catalog: *const Catalog,
    shards: []const Shard,
    upset: *const Upset,
    /// Those that are still to come.
    samples: []const Sample,
    fault_count: u64,

    pub fn see(judge: *Judge, batch: *const Batch) bool {
        for (batch.rows.items, judge.samples[0..batch.rows.items.len], 0..) |row, sample, row_index| {
            if (row.failure == 0) judge.seeRow(batch, row_index, sample) else judge.seeFailure(batch.failures.items[row.failure - 1].message(), sample);
        }
        judge.samples = judge.samples[batch.rows.items.len..];
        return judge.samples.len > 0;
    }

    fn seeFailure(judge: *const Judge, message: []const u8, sample: Sample) void {
        var has_cause = judge.case.faultCount() > judge.fault_count;
        var is_clear = judge.case.heap.refused_count > 0 and std.mem.startsWith(u8, message, "out of memory");
        for (sample) |part| {
            has_cause = has_cause or judge.upset.hasHit(&judge.shards[part.source_index]);
            is_clear = is_clear or std.mem.startsWith(u8, message, judge.shards[part.source_index].path);
        }
        // Shards of different editions have different keys, and cannot be joined.
        for (sample) |part| has_cause = has_cause or !std.mem.eql(u8, judge.rowAt(part).key, judge.rowAt(sample[0]).key);
        expect(has_cause, "a row fails without a fault: {s}", .{message});
        expect(is_clear, "the error names none of the row's files: {s}", .{message});
    }

    fn seeRow(judge: *const Judge, batch: *const Batch, row_index: usize, sample: Sample) void {
        const row = batch.rows.items[row_index];
        const key = batch.keyOf(row_index);
        const entries = batch.entries.items[if (row_index == 0) 0 else batch.rows.items[row_index - 1].entry_end..row.entry_end];
        var count: usize = 0;
        for (sample) |part| {
            expect(std.mem.eql(u8, key, judge.rowAt(part).key), "row {s} comes where {s} is due", .{ key, judge.rowAt(part).key });
            for (judge.rowAt(part).members) |member| {
                if (!judge.catalog.sources.items[part.source_index].wants(member.field)) continue;
                const is_given = for (entries[0..count]) |entry| {
                    if (std.mem.eql(u8, fieldOf(batch, entry), member.field)) break true;
                } else false;
                if (is_given) continue;
                expect(count < entries.len and std.mem.eql(u8, fieldOf(batch, entries[count]), member.field), "row {s} lacks its {s}", .{ key, member.field });
                expect(std.mem.eql(u8, payloadOf(entries[count]), member.payload), "{s}.{s} has the wrong bytes", .{ key, member.field });
                count += 1;
            }
        }
        expect(count == entries.len, "row {s} has {d} fields too many", .{ key, entries.len - count });
        expect(row.source_index == sample[0].source_index, "row {s} names the wrong shard", .{key});
    }

    fn rowAt(judge: *const Judge, place: Catalog.Place) Shard.Row {
        return judge.shards[place.source_index].rows[place.row_index];
    }
};

pub fn fieldOf(batch: *const Batch, entry: Batch.Entry) []const u8 {
    return batch.text.items[entry.field_offset..][0..entry.field_bytes];
}

pub fn payloadOf(entry: Batch.Entry) []const u8 {
    return if (entry.size == 0) "" else entry.data.?[0..entry.size];
}
