//! Spares a shuffled read of a huge dataset the loading of an index block for each row.
//!
//! Blocks that do not fit in the cache are gone before they are needed again. But the order is known
//! far ahead. So when a row needs its block, all coming rows of that block and of its neighbours, a
//! section, are copied out in one visit. A row without a copy is simply looked up in its turn.

const std = @import("std");
const Allocator = std.mem.Allocator;
const utix = @import("utix");
const Catalog = @import("catalog").Catalog;
const IndexCache = @import("catalog").IndexCache;
const CopiedRow = @import("copied_row.zig").CopiedRow;
const Shelves = @import("Shelves.zig");
const Lookahead = @This();

catalog: *const Catalog,
bytes_max: u64,
/// One for each request that has been admitted and not yet taken, in their order.
copies: std.Deque(?*CopiedRow) = .empty,
/// That of the first of `copies`. Turns wrap around.
turn: u32 = 0,
/// The admitted requests that no visit has been started for.
sections: std.AutoHashMapUnmanaged(Section, std.ArrayList(Wish)) = .empty,
visits: std.Deque(Visit) = .empty,
shelves: Shelves = .{},
/// Of all copies so far, for their average.
copied_bytes: u64 = 64,
copied_count: u64 = 1,

/// Some 200 KB of an index, which one read can fetch.
const section_blocks = 32;
const section_rows = section_blocks * utix.Block.row_count_max;

/// What a request takes besides its copy: its number, and its slots here.
const request_bytes = 32;

/// Far more than any budget gains from, and far fewer than there are turns.
const request_count_max = 1 << 24;

const Section = packed struct(u96) { source_index: u32, number: u64 };
const Wish = struct { turn: u32, row: u16 };
const Visit = struct { section: Section, wishes: std.ArrayList(Wish), pages: [section_blocks]?*IndexCache.Page = @splat(null) };

/// The pins of its visits go with the cache.
pub fn deinit(lookahead: *Lookahead, gpa: Allocator) void {
    var lists = lookahead.sections.valueIterator();
    while (lists.next()) |wishes| wishes.deinit(gpa);
    while (lookahead.visits.frontPtr()) |visit| : (_ = lookahead.visits.popFront()) visit.wishes.deinit(gpa);
    inline for (.{ "copies", "sections", "visits", "shelves" }) |name| @field(lookahead, name).deinit(gpa);
}

/// How many requests it has room for.
pub fn capacity(lookahead: *const Lookahead) u64 {
    return @min(request_count_max, lookahead.bytes_max / (request_bytes + lookahead.copied_bytes / lookahead.copied_count));
}

pub fn heldBytes(lookahead: *const Lookahead) u64 {
    return lookahead.shelves.held_bytes + lookahead.copies.len * request_bytes;
}

/// Notes the request after the last that was admitted.
pub fn admit(lookahead: *Lookahead, gpa: Allocator, row_number: u64) Allocator.Error!void {
    const place = lookahead.catalog.locate(row_number);
    const turn = lookahead.turn +% @as(u32, @intCast(lookahead.copies.len));
    try lookahead.copies.pushBack(gpa, null);
    // A slice may need all of its block.
    if (lookahead.catalog.sources.items[place.source_index].is_sliced) return;
    const entry = try lookahead.sections.getOrPutValue(gpa, sectionOf(place), .empty);
    try entry.value_ptr.append(gpa, .{ .turn = turn, .row = @intCast(place.row_index % section_rows) });
}

/// Takes the first request, and returns its copy, which stays for `Shelves.shelf_turns` more. If it has
/// none, its section gets a visit, unless one has been started for it already.
pub fn take(lookahead: *Lookahead, cache: *IndexCache, row_number: u64) Allocator.Error!?*CopiedRow {
    const copy = lookahead.copies.popFront() orelse return null;
    const turn = lookahead.turn;
    lookahead.turn +%= 1;
    lookahead.shelves.reach(cache.gpa, turn);
    if (copy != null) return copy;
    const entry = lookahead.sections.getEntry(sectionOf(lookahead.catalog.locate(row_number))) orelse return null;
    if (entry.value_ptr.items[0].turn != turn) return null;
    try lookahead.visits.pushBack(cache.gpa, .{ .section = entry.key_ptr.*, .wishes = entry.value_ptr.* });
    lookahead.sections.removeByPtr(entry.key_ptr);
    try lookahead.loadBlocks(cache, lookahead.visits.backPtr().?);
    return null;
}

pub fn canFinishVisit(lookahead: *const Lookahead) bool {
    const visit = lookahead.visits.frontPtr() orelse return false;
    for (visit.pages) |slot| if (slot) |page| if (page.state == .loading) return false;
    return true;
}

/// Copies the rows that the oldest visit is for, and returns how many those were.
pub fn finishVisit(lookahead: *Lookahead, cache: *IndexCache) Allocator.Error!usize {
    var visit = lookahead.visits.popFront().?;
    defer visit.wishes.deinit(cache.gpa);
    defer for (visit.pages) |slot| if (slot) |page| cache.release(page);
    const source = &lookahead.catalog.sources.items[visit.section.source_index];
    for (visit.wishes.items, 0..) |wish, i| {
        lookahead.prefetch(&visit, visit.wishes.items[i..]);
        const page = visit.pages[wish.row / utix.Block.row_count_max].?;
        const is_coming = wish.turn -% lookahead.turn < lookahead.copies.len;
        // A copy has no room for the pieces of a row in a store, nor for the guard of a remote last row.
        const is_last = visit.section.number * section_rows + wish.row + 1 == source.rows.?.count;
        const is_plain = !page.is_legacy and page.header.holds(.tar) and source.packs_folder == null and !(is_last and source.remote != null);
        if (page.state != .ready or !is_coming or !is_plain or lookahead.shelves.held_bytes > lookahead.bytes_max) continue;
        const copy = try CopiedRow.create(cache.gpa, &lookahead.shelves, wish.turn, &page.block, wish.row % utix.Block.row_count_max, source, visit.section.source_index) orelse continue;
        lookahead.copies.atPtr(wish.turn -% lookahead.turn).* = copy;
        lookahead.copied_bytes += copy.bytes;
        lookahead.copied_count += 1;
    }
    return visit.wishes.items.len;
}

/// Each stage needs what the one before has fetched.
fn prefetch(lookahead: *const Lookahead, visit: *const Visit, wishes: []const Wish) void {
    if (wishes.len <= 8) return;
    const place = wishes[8].turn -% lookahead.turn;
    if (place < lookahead.copies.len) @prefetch(lookahead.copies.atPtr(place), .{ .rw = .write });
    inline for (.{ 8, 4 }, .{ utix.Block.prefetchRow, utix.Block.prefetchMembers }) |distance, ask| {
        const page = visit.pages[wishes[distance].row / utix.Block.row_count_max].?;
        if (page.state == .ready) ask(&page.block, wishes[distance].row % utix.Block.row_count_max);
    }
}

fn loadBlocks(lookahead: *const Lookahead, cache: *IndexCache, visit: *Visit) Allocator.Error!void {
    var is_wanted: [section_blocks]bool = @splat(false);
    for (visit.wishes.items) |wish| is_wanted[wish.row / utix.Block.row_count_max] = true;
    const source = &lookahead.catalog.sources.items[visit.section.source_index];
    cache.gathering.begin();
    defer cache.gathering.end();
    for (&visit.pages, is_wanted, visit.section.number * section_blocks..) |*page, wanted, block_index| {
        if (wanted) page.* = try cache.acquireBlock(source, block_index);
    }
}

fn sectionOf(place: Catalog.Place) Section {
    return .{ .source_index = @intCast(place.source_index), .number = place.row_index / section_rows };
}
