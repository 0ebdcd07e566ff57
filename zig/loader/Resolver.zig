//! Turns row numbers into batches of ranges, asking for their index blocks well ahead.

const std = @import("std");
const Allocator = std.mem.Allocator;
const tar = @import("tar");
const utix = @import("utix");
const Batch = @import("Batch.zig");
const Catalog = @import("catalog").Catalog;
const Failure = @import("catalog").Failure;
const IndexCache = @import("catalog").IndexCache;
const Source = @import("catalog").Source;
const CopiedRow = @import("copied_row.zig").CopiedRow;
const Lookahead = @import("Lookahead.zig");
const Packs = @import("Packs.zig");
const Pipeline = @import("Pipeline.zig");
const Shelves = @import("Shelves.zig");
const Unpacking = @import("Unpacking.zig");
const Slices = @import("Slices.zig");
const Resolver = @This();

catalog: *const Catalog,
cache: IndexCache,
lookahead: Lookahead,
/// For those two together.
bytes_max: u64,
packs: *Packs,
/// Taken from the pipeline, and not yet looked up.
requests: std.Deque(Pipeline.Request) = .empty,
slices: std.Deque(Pipeline.Slice) = .empty,
lookups: std.Deque(Lookup) = .empty,
batch: ?*Batch = null,
joint: Joint = .{},

/// In order, this is 8 blocks. Shuffled, it is the most blocks that are pinned.
const lookup_count_max = 2048;
/// Enough to fill a loop's queue, also where several are read together.
const loading_count_max = 512;

/// The loop that it shares is not polled meanwhile, so it works in slices.
const slice_rows = 512;
const burst_rows = 1024;

const Lookup = struct {
    /// Pinned. Null if there is a copy of the row.
    page: ?*IndexCache.Page = null,
    copy: ?*CopiedRow = null,
    source_index: u32 = 0,
    row_index: u8 = 0,
    is_last: bool = false,
    request: Pipeline.Request,

    fn isLoading(lookup: *const Lookup) bool {
        return (lookup.page orelse return false).state == .loading;
    }
};

comptime {
    std.debug.assert(utix.Block.row_count_max == 1 << @bitSizeOf(@FieldType(Lookup, "row_index")));
    std.debug.assert(lookup_count_max <= Shelves.shelf_turns);
}

/// The loop must have been drained.
pub fn deinit(resolver: *Resolver, pipeline: *Pipeline) void {
    if (resolver.batch) |batch| pipeline.destroy(batch);
    resolver.requests.deinit(pipeline.gpa);
    resolver.slices.deinit(pipeline.gpa);
    resolver.lookups.deinit(pipeline.gpa);
    resolver.lookahead.deinit(pipeline.gpa);
    resolver.joint.key.deinit(pipeline.gpa);
    resolver.joint.slices.marks.deinit(pipeline.gpa);
    if (resolver.joint.failure) |failure| failure.deinit(pipeline.gpa);
    resolver.cache.deinit();
}

/// With the pipeline's mutex held: takes what the next `advance` needs.
pub fn refill(resolver: *Resolver, pipeline: *Pipeline) Allocator.Error!void {
    if (resolver.requests.len == 0) std.mem.swap(std.Deque(Pipeline.Request), &resolver.requests, &pipeline.requests);
    if (resolver.wantedAheadCount() > 0) {
        try resolver.requests.ensureUnusedCapacity(pipeline.gpa, pipeline.requests.len);
        while (pipeline.requests.popFront()) |request| resolver.requests.pushBackAssumeCapacity(request);
    }
    try resolver.slices.ensureUnusedCapacity(pipeline.gpa, pipeline.slices.len);
    while (pipeline.slices.popFront()) |slice| resolver.slices.pushBackAssumeCapacity(slice);
    if (resolver.batch == null) resolver.batch = try pipeline.newBatch();
}

/// How many requests it would gain from knowing. None as long as the indexes fit in the cache.
pub fn wantedAheadCount(resolver: *const Resolver) u64 {
    return if (resolver.cache.has_evicted) resolver.lookahead.capacity() else 0;
}

pub fn hasWork(resolver: *const Resolver) bool {
    return resolver.lookups.len > 0 or resolver.requests.len > 0;
}

/// Whether `advance` would get anywhere without waiting for a read.
pub fn canAdvance(resolver: *const Resolver) bool {
    if ((resolver.wantsBurst() and resolver.canLookUp()) or resolver.lookahead.canFinishVisit()) return true;
    return !(resolver.lookups.frontPtr() orelse return false).isLoading();
}

/// Returns a batch if it has filled one.
pub fn advance(resolver: *Resolver, pipeline: *const Pipeline) Allocator.Error!?*Batch {
    if (resolver.cache.has_evicted) try resolver.lookAhead();
    // In bursts, the cache's table stays in the CPU's cache from one lookup to the next.
    if (resolver.wantsBurst()) for (0..burst_rows) |_| {
        if (resolver.canLookUp()) try resolver.lookUp(resolver.requests.popFront().?) else break;
    };
    const batch = resolver.batch.?;
    for (0..slice_rows) |_| {
        const lookup = resolver.lookups.front() orelse break;
        if (lookup.isLoading()) break;
        _ = resolver.lookups.popFront();
        defer if (lookup.page) |page| resolver.cache.release(page);
        resolver.prefetch();
        try resolver.addPart(batch, lookup);
        if (lookup.request.continues or (resolver.hasWork() and !pipeline.isFull(batch, lookup.request.is_held))) continue;
        resolver.batch = null;
        return batch;
    }
    return null;
}

fn lookAhead(resolver: *Resolver) Allocator.Error!void {
    const lookahead = &resolver.lookahead;
    const start = lookahead.copies.len;
    for (start..@max(start, @min(start + 16 * burst_rows, resolver.requests.len, lookahead.capacity()))) |i| {
        try lookahead.admit(resolver.cache.gpa, resolver.requests.at(i).row_number);
    }
    var row_count: usize = 0;
    while (row_count < 4 * burst_rows and lookahead.canFinishVisit()) row_count += try lookahead.finishVisit(&resolver.cache);
    resolver.cache.bytes_max = @max(resolver.bytes_max / 8, resolver.bytes_max -| lookahead.heldBytes());
}

/// Each stage needs what the one before has fetched.
fn prefetch(resolver: *const Resolver) void {
    const lookups = &resolver.lookups;
    if (lookups.len <= 12) return;
    if (lookups.at(12).copy) |copy| inline for (0..2) |line| @prefetch(@as([*]const u8, @ptrCast(copy)) + 64 * line, .{});
    if (lookups.at(12).page == lookups.at(0).page) return;
    if (lookups.at(12).page) |page| {
        inline for (0..@sizeOf(utix.Block) / 64 + 1) |line| @prefetch(@as([*]const u8, @ptrCast(&page.block)) + 64 * line, .{});
        @prefetch(&page.state, .{});
    }
    if (lookups.at(8).page) |page| if (page.state == .ready) page.block.prefetchRow(lookups.at(8).row_index);
    if (lookups.at(4).page) |page| if (page.state == .ready) page.block.prefetchMembers(lookups.at(4).row_index);
}

fn wantsBurst(resolver: *const Resolver) bool {
    return resolver.lookups.len + burst_rows <= lookup_count_max;
}

fn canLookUp(resolver: *const Resolver) bool {
    const cache = &resolver.cache;
    if (resolver.requests.len == 0) return false;
    // Pinned blocks cannot be evicted, and those with metadata may be large.
    const is_crowded = cache.loading_count >= loading_count_max or cache.held_bytes > cache.bytes_max + cache.bytes_max / 8;
    return resolver.lookups.len == 0 or !is_crowded;
}

fn lookUp(resolver: *Resolver, request: Pipeline.Request) Allocator.Error!void {
    try resolver.lookups.ensureUnusedCapacity(resolver.cache.gpa, 1);
    if (try resolver.lookahead.take(&resolver.cache, request.row_number)) |copy| {
        return resolver.lookups.pushBackAssumeCapacity(.{ .copy = copy, .request = request });
    }
    const place = resolver.catalog.locate(request.row_number);
    const source = &resolver.catalog.sources.items[place.source_index];
    resolver.lookups.pushBackAssumeCapacity(.{
        .page = try resolver.cache.acquireBlock(source, place.row_index / utix.Block.row_count_max),
        .source_index = @intCast(place.source_index),
        .row_index = @truncate(place.row_index),
        .is_last = place.row_index + 1 == source.rows.?.count,
        .request = request,
    });
}

fn addPart(resolver: *Resolver, batch: *Batch, lookup: Lookup) Allocator.Error!void {
    const gpa = resolver.cache.gpa;
    const joint = &resolver.joint;
    const is_first = joint.part_count == 0;
    const source_index = if (lookup.copy) |copy| copy.source_index else lookup.source_index;
    const source = &resolver.catalog.sources.items[source_index];
    if (source.is_sliced) {
        try resolver.addSlice(batch, source, lookup);
    } else if (try resolver.addFields(batch, source, lookup, is_first)) |key| {
        if (is_first and !lookup.request.continues and joint.failure == null) return batch.finishRow(gpa, key, source_index);
        if (!source.has_own_keys) try joint.addKey(gpa, key, source);
    }
    joint.part_count += 1;
    if (!lookup.request.is_joined) joint.source_index = source_index;
    if (!lookup.request.continues) try joint.finish(gpa, batch);
}

fn addSlice(resolver: *Resolver, batch: *Batch, source: *const Source, lookup: Lookup) Allocator.Error!void {
    const gpa = resolver.cache.gpa;
    const joint = &resolver.joint;
    const slice: Slices.Slice = resolver.slices.popFront() orelse .{};
    const page = lookup.page.?;
    if (joint.part_count == 0) {
        try joint.key.print(gpa, "{d:0>12}", .{slice.number});
    } else if (joint.has_key and joint.slices.column == null) try batch.addBytes(gpa, "#number", std.mem.asBytes(&slice.number));
    if (joint.failure != null) return;
    if (page.state == .failed) return joint.fail(page.failure.clone(gpa));
    if (page.is_legacy) return joint.fail(.init(gpa, .damaged_index, source.index_path.?, "an index in an older format " ++
        "cannot check part of a member; run `ultar-index` without --fmt", .{}));
    const block = &page.block;
    const member_index = firstMember(source, block, lookup.row_index);
    const run: ?Slices.Run = if (block.chain_stride > 0 and member_index != null) .of(block, member_index.?) else null;
    if (member_index == null or slice.start +| slice.bytes > if (run) |own| @min(source.bytes, own.bytes()) else block.rows.size.get(member_index.?)) {
        return joint.fail(.init(gpa, .damaged_index, source.path.?, "a document is shorter than its " ++
            "windows say; delete the folder ultar/windows in the user's cache, and try again", .{}));
    }
    var buffer: [4]u8 = undefined;
    const name = try joint.slices.begin(gpa, batch, slice, &buffer);
    if (source.packs_folder != null) {
        const wanted: Wanted = .{ .slice = .{ .name = name, .start = slice.start, .bytes = slice.bytes } };
        return resolver.addPlaced(batch, source, lookup, wanted) catch |err| try resolver.failPlaced(source, err);
    }
    if (page.header.isPacked()) return resolver.addPacked(batch, name, source, page, &block.member(member_index.?), .{ slice.start, slice.bytes });
    if (run) |own| return joint.slices.addRun(gpa, batch, name, source, own, slice);
    try batch.addSlice(gpa, name, source, &block.member(member_index.?), .{ slice.start, slice.bytes }, !slice.skips_headers);
}

fn firstMember(source: *const Source, block: *const utix.Block, row_index: usize) ?usize {
    const start, const end = block.memberSpan(row_index);
    for (start..end) |member_index| {
        if (source.nameOf(block, row_index, block.rows.field_name.get(block.rows.field.get(member_index))) != null) return member_index;
    }
    return null;
}

/// Returns the row's key, unless its block has failed to load.
fn addFields(resolver: *Resolver, batch: *Batch, source: *const Source, lookup: Lookup, is_first: bool) Allocator.Error!?[2][]const u8 {
    const gpa = resolver.cache.gpa;
    const joint = &resolver.joint;
    const page = lookup.page orelse {
        var members = lookup.copy.?.members();
        while (members.next()) |member| if (is_first or !batch.hasField(member.field)) try batch.addIndexed(gpa, member.field, source, &member, false);
        return .{ lookup.copy.?.key(), "" };
    };
    if (page.state == .failed) {
        joint.failure = joint.failure orelse page.failure.clone(gpa);
        return null;
    }
    if (source.packs_folder == null) try resolver.addMembers(batch, source, lookup, is_first) else {
        resolver.addPlaced(batch, source, lookup, if (is_first) .all else .new) catch |err| try resolver.failPlaced(source, err);
    }
    return page.block.key(lookup.row_index);
}

fn addPacked(resolver: *Resolver, batch: *Batch, name: []const u8, source: *const Source, page: *const IndexCache.Page, member: *const utix.Member, stretch: [2]u64) Allocator.Error!void {
    const gpa = resolver.cache.gpa;
    const origin: Unpacking.Origin = .{ .source = source, .index_path = source.index_path.?, .header = &page.header, .block = &page.block };
    Unpacking.add(gpa, batch, name, origin, member, stretch) catch |err| {
        if (err == error.OutOfMemory) return error.OutOfMemory;
        try batch.addEntry(gpa, name, 0);
        resolver.joint.failure = resolver.joint.failure orelse Unpacking.misplaced(gpa, origin);
    };
}

fn addMembers(resolver: *Resolver, batch: *Batch, source: *const Source, lookup: Lookup, is_first: bool) Allocator.Error!void {
    const gpa = resolver.cache.gpa;
    const page = lookup.page.?;
    const start, const end = page.block.memberSpan(lookup.row_index);
    for (start..end) |member_index| {
        const member = page.block.member(member_index);
        const name = source.nameOf(&page.block, lookup.row_index, member.field) orelse continue;
        if (!is_first and batch.hasField(name)) continue;
        if (page.header.isPacked()) {
            try resolver.addPacked(batch, name, source, page, &member, .{ 0, member.size });
        } else try batch.addIndexed(gpa, name, source, &member, page.is_legacy);
    }
    if (lookup.is_last and source.remote != null and page.header.end_marker_offset != 0) {
        try batch.addGuard(gpa, .ofEndMarker(source, page.header.end_marker_offset));
    }
}

/// Which of a row's members to add: all, those whose names the sample lacks, or a slice of the first.
const Wanted = union(enum) { all, new, slice: struct { name: []const u8, start: u64, bytes: u64 } };

fn addPlaced(resolver: *Resolver, batch: *Batch, source: *const Source, lookup: Lookup, wanted: Wanted) !void {
    const gpa = resolver.cache.gpa;
    const block = &lookup.page.?.block;
    var pieces: utix.placed.Pieces = try .of(block, lookup.row_index);
    const start, const end = block.memberSpan(lookup.row_index);
    for (start..end) |member_index| {
        const member = block.member(member_index);
        const own = try pieces.take(member.size);
        const name = source.nameOf(block, lookup.row_index, member.field) orelse continue;
        if (wanted == .new and batch.hasField(name)) continue;
        const first: u64, const size: u64 = if (wanted == .slice) .{ wanted.slice.start, wanted.slice.bytes } else .{ 0, member.size };
        var offset: u64 = 0;
        for (own) |piece| {
            defer offset += piece.raw_bytes;
            if (offset + piece.raw_bytes <= first or offset >= first + size) continue;
            try batch.addPiece(gpa, try resolver.packs.sourceOf(source, piece.pack), piece, @intCast(first -| offset));
        }
        if (wanted == .slice) return batch.addEntry(gpa, wanted.slice.name, size);
        try batch.addEntry(gpa, name, size);
    }
}

fn failPlaced(resolver: *Resolver, source: *const Source, err: anyerror) Allocator.Error!void {
    if (err == error.OutOfMemory) return error.OutOfMemory;
    resolver.joint.failure = resolver.joint.failure orelse .init(resolver.cache.gpa, .damaged_index, source.index_path.?, "it does not " ++
        "say where in the store a row lies; push the version to a new store", .{});
}

/// A sample that has several parts, or has failed.
const Joint = struct {
    part_count: usize = 0,
    has_key: bool = false,
    key: std.ArrayList(u8) = .empty,
    source_index: u32 = 0,
    slices: Slices = .{},
    failure: ?Failure = null,

    /// Parts are matched by hashes of their keys. Here the keys themselves are compared.
    fn addKey(joint: *Joint, gpa: Allocator, key: [2][]const u8, source: *const Source) Allocator.Error!void {
        if (!joint.has_key) for (key) |part| try joint.key.appendSlice(gpa, part);
        joint.has_key = true;
        const is_same = if (std.mem.cutPrefix(u8, joint.key.items, key[0])) |rest| std.mem.eql(u8, rest, key[1]) else false;
        if (is_same or joint.failure != null) return;
        joint.failure = .init(gpa, .damaged_index, source.path.?, "a row with another key was joined to '{f}'; " ++
            "delete the folder ultar/joins in the user's cache, and join again", .{tar.printable(joint.key.items)});
    }

    /// It must have none yet.
    fn fail(joint: *Joint, failure: Failure) void {
        joint.failure = failure;
    }

    fn finish(joint: *Joint, gpa: Allocator, batch: *Batch) Allocator.Error!void {
        if (joint.slices.marks.items.len > 0) try batch.addBytes(gpa, "#marks", joint.slices.marks.items);
        try batch.finishRow(gpa, .{ joint.key.items, "" }, joint.source_index);
        const failure = joint.failure;
        joint.key.items.len = 0;
        joint.slices.reset();
        joint.* = .{ .key = joint.key, .slices = joint.slices };
        if (failure) |present| try batch.fail(gpa, batch.rows.items.len - 1, present);
    }
};
