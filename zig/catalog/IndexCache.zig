//! The one reader of indexes: it loads their blocks through the read interface, as they are
//! asked for, and keeps a bounded number of them.
//!
//! A block needs its entry in the directory, and that needs the index's root: its header and
//! the start of the directory. Each of the three is a page here, which waits for its parent.
//!
//! An index may be built again while it is in use, and its blocks then move. So a page that fails
//! its check tries again with fresh parents. The new root must be of the same rows.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Failure = @import("Failure.zig");
const Source = @import("Source.zig");
const IndexCache = @This();

gpa: Allocator,
/// All its reads go through this. Neighbouring blocks that are acquired within it are read together.
gathering: io.Gathering,
bytes_max: u64,
/// The shards whose root is ready only once they are seen to end where they did. For a remote one
/// that takes a request, so a loader looks when it reads the last row instead.
checks_shards: enum { none, local, all } = .local,
held_bytes: u64 = 0,
/// Whether a page has had to make room.
has_evicted: bool = false,
/// The reads that it has made, or for URLs the requests. Its user may take them away.
request_count: u64 = 0,
pages: std.array_hash_map.Custom(Key, *Page, Key.Context, true) = .empty,
/// Where in `pages` eviction looks next.
hand: usize = 0,
loading_count: usize = 0,
/// Roots of the older formats are read whole, so they take turns.
converting: io.Queue(Page) = .{},

const Entry = utix.Header.Entry;
const entries_per_page = 240;
const root_bytes = utix.Header.entryOffset(&.{ .version = utix.Header.version_latest }, entries_per_page);
const retry_count_max = 2;

const Key = struct {
    source: *const Source,
    kind: enum(u8) { root, directory, block, summary, outdated },
    number: u64 = 0,

    const Context = struct {
        pub fn hash(_: Context, key: Key) u32 {
            return @truncate(std.hash.int(@as(u64, @intFromPtr(key.source)) ^ std.math.rotl(u64, key.number, 34) ^ @backingInt(key.kind)));
        }
        pub fn eql(_: Context, a: Key, b: Key, _: usize) bool {
            return std.meta.eql(a, b);
        }
    };
};

pub const Page = struct {
    state: enum { loading, ready, failed } = .loading,
    /// It is not evicted while it has pins. Loading holds one.
    pin_count: u32 = 1,
    was_used: bool = true,
    is_legacy: bool = false,
    retry_count: u8 = 0,
    /// Of a block that is ready.
    block: utix.Block = undefined,
    /// Of any page that is ready.
    header: utix.Header = undefined,
    failure: Failure = undefined,

    cache: *IndexCache,
    key: Key,
    bytes: []u8 = &.{},
    entry: Entry = undefined,
    /// A header starts with a name, so a member in the end marker's place shows in these bytes.
    marker: [16]u8 = undefined,
    read: io.Files.Read = undefined,
    step: Step = undefined,
    parent: ?*Page = null,
    children: io.Queue(Page) = .{},
    next: ?*Page = null,
};

const Step = *const fn (*Page) Allocator.Error!void;

/// The loop must have been drained.
pub fn deinit(cache: *IndexCache) void {
    while (cache.pages.count() > 0) cache.destroy(cache.pages.count() - 1);
    cache.pages.deinit(cache.gpa);
    cache.gathering.deinit();
}

/// Pins a page, and starts to load it if need be. It is not `loading` once the loop has run dry.
pub fn acquireRoot(cache: *IndexCache, source: *const Source) Allocator.Error!*Page {
    return cache.acquire(.{ .source = source, .kind = .root });
}

/// `block_index` must be below the count that `source.rows` implies.
pub fn acquireBlock(cache: *IndexCache, source: *const Source, block_index: u64) Allocator.Error!*Page {
    return cache.acquire(.{ .source = source, .kind = .block, .number = block_index });
}

/// Its `bytes` are the encoded summary, unless the index is of an older format.
pub fn acquireSummary(cache: *IndexCache, source: *const Source) Allocator.Error!*Page {
    return cache.acquire(.{ .source = source, .kind = .summary });
}

/// A page that is ready stays valid until the next `acquire`.
pub fn release(cache: *IndexCache, page: *Page) void {
    page.pin_count -= 1;
    // The fault may pass, so the next user tries again.
    if (page.pin_count == 0 and page.state == .failed) cache.destroy(cache.pages.getIndex(page.key).?);
}

fn acquire(cache: *IndexCache, key: Key) Allocator.Error!*Page {
    if (cache.pages.get(key)) |page| {
        page.pin_count += 1;
        page.was_used = true;
        return page;
    }
    cache.evict();
    try cache.pages.ensureUnusedCapacity(cache.gpa, 1);
    const page = try cache.gpa.create(Page);
    page.* = .{ .cache = cache, .key = key, .pin_count = 2 };
    cache.pages.putAssumeCapacityNoClobber(key, page);
    cache.held_bytes += @sizeOf(Page);
    cache.loading_count += 1;
    run(page, if (key.kind == .root) readRoot else awaitRoot);
    return page;
}

/// The clock algorithm, with a bound on its work where everything is pinned.
fn evict(cache: *IndexCache) void {
    for (0..64) |_| {
        if (cache.held_bytes <= cache.bytes_max or cache.pages.count() == 0) return;
        cache.has_evicted = true;
        cache.hand = (cache.hand + 1) % cache.pages.count();
        const page = cache.pages.values()[cache.hand];
        if (page.pin_count == 0 and !page.was_used) cache.destroy(cache.hand) else page.was_used = false;
    }
}

fn destroy(cache: *IndexCache, page_index: usize) void {
    const page = cache.pages.values()[page_index];
    cache.pages.swapRemoveAt(page_index);
    if (page.state == .failed) page.failure.deinit(cache.gpa);
    setBytes(page, &.{});
    cache.held_bytes -= @sizeOf(Page);
    cache.gpa.destroy(page);
}

fn readRoot(page: *Page) !void {
    try readIndex(page, 0, root_bytes, onRootRead);
}

fn onRootRead(page: *Page) !void {
    const bytes = page.bytes[0..page.read.done_bytes];
    if (!utix.Header.hasMagic(bytes)) {
        if (!utix.legacy.mayStartWith(bytes)) return failAsDamaged(page, "it is not an index, or is damaged, from byte 0", .{});
        const is_first = page.cache.converting.isEmpty();
        page.cache.converting.push(page);
        return if (is_first) readLegacy(page);
    }
    page.header = utix.Header.decode(bytes, page.read.stat.?.bytes) catch |err| {
        if (err == error.Newer) return fail(page, .init(page.cache.gpa, .damaged_index, indexPath(page), "it is of a newer format; upgrade Ultar", .{}));
        return failAsDamaged(page, "its header is damaged, or it is cut short", .{});
    };
    const kept_bytes = @min(root_bytes, page.header.blocksOffset());
    if (bytes.len < kept_bytes) return failAsDamaged(page, "it is cut short", .{});
    setBytes(page, try page.cache.gpa.dupe(u8, bytes[0..kept_bytes]));
    try checkRoot(page);
}

fn readLegacy(page: *Page) !void {
    try readIndex(page, 0, page.read.stat.?.bytes, onLegacyRead);
}

fn onLegacyRead(page: *Page) !void {
    passTurn(page);
    var place: u64 = 0;
    const bytes = page.bytes[0..page.read.done_bytes];
    setBytes(page, utix.legacy.convert(page.cache.gpa, bytes, page.read.stat.?.mtime_ns, &place) catch |err| switch (err) {
        error.OutOfMemory => return error.OutOfMemory,
        error.Damaged => return failAsDamaged(page, "it is not an index, or is damaged, from byte {d}", .{place}),
    });
    // Converting it again for each block would take for ever, so it stays, outside the bound.
    page.cache.held_bytes -= page.bytes.len;
    page.is_legacy = true;
    page.header = utix.Header.decode(page.bytes, page.bytes.len) catch unreachable;
    try checkRoot(page);
}

fn passTurn(page: *Page) void {
    const converting = &page.cache.converting;
    if (converting.head != page) return;
    _ = converting.pop();
    if (converting.head) |next| run(next, readLegacy);
}

fn checkRoot(page: *Page) !void {
    const source = page.key.source;
    if (!source.accepts(&page.header)) return failAsReplaced(page);
    if (!page.header.holds(.tar) and page.cache.checks_shards != .none and source.path != null and source.packs_folder == null) return readHead(page);
    const is_checked = page.cache.checks_shards == .all or (page.cache.checks_shards == .local and source.remote == null);
    if (!is_checked or source.packs_folder != null or page.header.end_marker_offset == 0) return complete(page);
    read(page, source.path.?, page.header.end_marker_offset, &page.marker, onMarkerRead);
}

/// Where members have no headers to check, the shard's start has to show that it is still the same.
fn readHead(page: *Page) !void {
    setBytes(page, try std.mem.concat(page.cache.gpa, u8, &.{ page.bytes, &@as([tar.scanner.head_bytes]u8, @splat(0)) }));
    const room = page.bytes[page.bytes.len - tar.scanner.head_bytes ..];
    read(page, page.key.source.path.?, 0, room[0..@min(room.len, page.header.shard_bytes)], onHeadRead);
}

fn onHeadRead(page: *Page) !void {
    const source = page.key.source;
    const bytes = page.read.stat.?.bytes;
    if (bytes != source.bytes) return fail(page, .resized(page.cache.gpa, source.path.?, .{ .before = source.bytes, .now = bytes }));
    if (tar.scanner.firstCheck(page.read.buffer[0..page.read.done_bytes]) == page.header.first_header_check) return complete(page);
    fail(page, .stale(page.cache.gpa, .{ .path = source.path.?, .offset = 0 }, "it starts with other bytes", .{}));
}

fn onMarkerRead(page: *Page) !void {
    const source = page.key.source;
    const bytes = page.read.stat.?.bytes;
    if (bytes != source.bytes) return fail(page, .resized(page.cache.gpa, source.path.?, .{ .before = source.bytes, .now = bytes }));
    if (std.mem.allEqual(u8, &page.marker, 0) and page.read.done_bytes == page.marker.len) return complete(page);
    fail(page, .appended(page.cache.gpa, source.path.?, page.header.end_marker_offset));
}

fn awaitRoot(page: *Page) !void {
    try waitFor(page, .{ .source = page.key.source, .kind = .root }, onRoot);
}

fn onRoot(page: *Page) !void {
    const root = page.parent.?;
    const number = page.key.number;
    page.header = root.header;
    page.is_legacy = root.is_legacy;
    if (page.key.kind == .summary) {
        if (root.is_legacy) return complete(page);
        return readIndex(page, page.header.summary_offset, page.header.index_bytes - page.header.summary_offset, onSummaryRead);
    }
    if (root.is_legacy) {
        page.block = utix.image.block(root.bytes, &root.header, number) catch unreachable;
        return complete(page);
    }
    if (page.key.kind == .directory) {
        const count: u64 = @min(entries_per_page, page.header.blockCount() - number * entries_per_page);
        return readIndex(page, page.header.entryOffset(number * entries_per_page), count * @sizeOf(Entry), onDirectoryRead);
    }
    if (number < entries_per_page) return readBlock(page, root.bytes[root.header.directoryOffset()..]);
    try waitFor(page, .{ .source = page.key.source, .kind = .directory, .number = number / entries_per_page }, onDirectory);
}

fn onSummaryRead(page: *Page) !void {
    if (utix.Header.hash(page.bytes[0..page.read.done_bytes]) == page.header.summary_check) return complete(page);
    if (!try retry(page)) failAsDamaged(page, "its summary, at byte {d}, fails its checksum", .{page.header.summary_offset});
}

fn onDirectoryRead(page: *Page) !void {
    if (page.read.done_bytes == page.bytes.len) return complete(page);
    if (!try retry(page)) failAsDamaged(page, "it is cut short", .{});
}

fn onDirectory(page: *Page) !void {
    try readBlock(page, page.parent.?.bytes);
}

fn readBlock(page: *Page, entries: []const u8) !void {
    const encoded = entries[page.key.number % entries_per_page * @sizeOf(Entry) ..][0..@sizeOf(Entry)];
    page.entry = page.header.decodeEntry(encoded) catch {
        return if (!try retry(page)) failAsDamaged(page, "its directory is damaged at block {d}", .{page.key.number});
    };
    try readIndex(page, page.entry.offset, page.entry.bytes, onBlockRead);
}

fn onBlockRead(page: *Page) !void {
    page.block = page.header.decodeBlock(page.entry, page.key.number, page.bytes[0..page.read.done_bytes]) catch {
        if (try retry(page)) return;
        if (page.read.stat.?.bytes != page.header.index_bytes) return failAsReplaced(page);
        return failAsDamaged(page, "block {d}, at byte {d}, fails its checksum", .{ page.key.number, page.entry.offset });
    };
    complete(page);
}

/// Returns whether the page is being loaded again, from a root that is read anew.
fn retry(page: *Page) Allocator.Error!bool {
    if (page.retry_count == retry_count_max) return false;
    page.retry_count += 1;
    const cache = page.cache;
    if (page.key.kind == .root) {
        passTurn(page);
        try readRoot(page);
        return true;
    }
    if (cache.pages.get(.{ .source = page.key.source, .kind = .root })) |root| {
        if (root.state == .ready and !root.is_legacy and std.meta.eql(root.header, page.header)) cache.outdate(root);
    }
    if (page.parent.?.key.kind == .directory) cache.outdate(page.parent.?);
    try awaitRoot(page);
    return true;
}

/// Nobody finds the page any more, and it is evicted like any other once it has no pins.
fn outdate(cache: *IndexCache, page: *Page) void {
    std.debug.assert(cache.pages.swapRemove(page.key));
    page.key = .{ .source = page.key.source, .kind = .outdated, .number = @intFromPtr(page) };
    cache.pages.putAssumeCapacityNoClobber(page.key, page);
}

fn waitFor(page: *Page, key: Key, step: Step) !void {
    const parent = try page.cache.acquire(key);
    if (page.parent) |former| page.cache.release(former);
    page.parent = parent;
    page.step = step;
    if (parent.state == .loading) parent.children.push(page) else onParentSettled(page);
}

fn onParentSettled(page: *Page) void {
    const parent = page.parent.?;
    if (parent.state == .failed) fail(page, parent.failure.clone(page.cache.gpa)) else run(page, page.step);
}

fn readIndex(page: *Page, offset: u64, bytes: u64, step: Step) !void {
    setBytes(page, try io.memory.allocUnfilled(page.cache.gpa, bytes));
    read(page, page.key.source.index_path.?, offset, page.bytes, step);
}

fn read(page: *Page, path: [:0]const u8, offset: u64, buffer: []u8, step: Step) void {
    page.step = step;
    // Rows further on wait for this, so it must not queue behind payloads.
    page.read = .{ .path = path, .storage = page.key.source.storage, .priority = .urgent, .offset = offset, .buffer = buffer, .wanted_bytes = buffer.len, .callback = onRead };
    // A block that has had to make room is soon read again.
    page.read.keeps_cache = path.ptr == indexPath(page).ptr;
    page.cache.gathering.submit(&page.read);
}

fn onRead(finished: *io.Files.Read) void {
    const page: *Page = @fieldParentPtr("read", finished);
    page.cache.request_count += finished.cost.request_count + finished.opening_request_count;
    if (finished.errno == .SUCCESS) return run(page, page.step);
    if (finished.path != indexPath(page).ptr) return fail(page, .unreadable(page.cache.gpa, .damaged_shard, finished));
    if (finished.errno == .STALE and retry(page) catch return fail(page, .out_of_memory)) return;
    fail(page, .unreadable(page.cache.gpa, .damaged_index, finished));
}

fn run(page: *Page, step: Step) void {
    step(page) catch fail(page, .out_of_memory);
}

fn setBytes(page: *Page, bytes: []u8) void {
    if (!(page.is_legacy and page.key.kind == .root)) page.cache.held_bytes = page.cache.held_bytes + bytes.len - page.bytes.len;
    io.memory.freeUnfilled(page.cache.gpa, page.bytes);
    page.bytes = bytes;
}

fn indexPath(page: *const Page) [:0]const u8 {
    return page.key.source.index_path.?;
}

fn failAsDamaged(page: *Page, comptime format: []const u8, args: anytype) void {
    fail(page, .damagedIndex(page.cache.gpa, indexPath(page), format, args));
}

fn failAsReplaced(page: *Page) void {
    fail(page, .init(page.cache.gpa, .stale_index, indexPath(page), "the index is not the one that was opened, or that " ++
        "its folder's manifest lists; run `ultar-index` on the folder, and open it again", .{}));
}

fn fail(page: *Page, failure: Failure) void {
    passTurn(page);
    page.failure = failure;
    page.state = .failed;
    settle(page);
}

fn complete(page: *Page) void {
    page.state = .ready;
    page.pin_count += @intFromBool(page.is_legacy and page.key.kind == .root);
    settle(page);
}

fn settle(page: *Page) void {
    const cache = page.cache;
    cache.loading_count -= 1;
    if (page.parent) |parent| cache.release(parent);
    page.parent = null;
    cache.gathering.begin();
    while (page.children.pop()) |child| onParentSettled(child);
    cache.gathering.end();
    cache.release(page);
}
