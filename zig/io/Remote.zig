//! Operations on URLs, which the host performs: its threads take tickets, and answer them.
//!
//! The host never holds a pointer into a request. So a request can be cancelled at any time, and
//! a server that hangs keeps nobody from closing a loader. Any thread may call any function.
//!
//! A read for which the host has granted a route does not wait for it, unless that fails.

const std = @import("std");
const Allocator = std.mem.Allocator;
const CachedObject = @import("CachedObject.zig");
const Http = @import("Http.zig");
const Pool = @import("Pool.zig");
const Request = @import("Request.zig");
const Routes = @import("Routes.zig");
const interrupt = @import("interrupt.zig");
const sync = @import("sync.zig");
const Remote = @This();

gpa: Allocator,
/// How many unwanted bytes are worth fetching to save a request. Zero unless requests are limited.
request_cost_bytes: std.atomic.Value(u64) = .init(0),
mutex: sync.Mutex = .{},
has_work: sync.Condition = .{},
has_answer: sync.Condition = .{},
/// Those that have not been answered, by id. Ids count up, and are taken in order.
tickets: std.array_hash_map.Auto(u64, *Ticket) = .empty,
issued_count: u64 = 0,
taken_count: u64 = 0,
is_closed: bool = false,
/// The host's words for each failure of each object, by `problemKey`. They are kept until `deinit`.
problems: std.array_hash_map.Auto(u64, []const u8) = .empty,
texts: std.array_hash_map.String(void) = .empty,
/// By path, what the answer to a stat has said of the object's place in the cache. Kept until `deinit`.
cached: std.array_hash_map.String([]const u8) = .empty,
/// Null until the host connects it.
http: ?Http = null,
routes: Routes = .{},

const Errno = Request.Errno;

/// Problems do not name the object, so there are few.
const text_count_max = 1024;

/// `ultar_ticket_kind` in ultar.h.
pub const Kind = enum(u32) { stat = 0, read = 1, put = 2, upload = 3, list = 4, remove = 5, keep = 6 };

pub const Ticket = struct {
    kind: Kind,
    path: []const u8,
    offset: u64 = 0,
    /// Where the bytes of a read go.
    buffer: []u8 = &.{},
    /// The content of a put, the local path of an upload, or the parts of a read or a keep.
    pieces: []const []const u8 = &.{},

    // The result:
    errno: Errno = .SUCCESS,
    stat: Request.Stat = undefined,
    done_bytes: usize = 0,
    /// Of a list. The caller frees them with the remote's allocator.
    names: []u8 = &.{},
    is_answered: bool = false,
    /// While the cache or a transfer fills the buffer, a cancellation has to wait.
    filling: enum { none, running, cancelled } = .none,
    /// Whether the cache has been found to lack a read's first and last parts.
    is_uncached: bool = false,
    /// A ticket tries a route only once.
    routed: ?Routed = null,

    /// Null for a caller that waits in `perform`.
    origin: ?struct { request: *Request, pool: *Pool, parts: [1][]const u8 = undefined } = null,
};

const Routed = struct { transfer: Http.Transfer, remote: *Remote, id: u64, ticket: *Ticket, route: Routes.Route, text: []u8 };

/// `ultar_ticket` in ultar.h. The text is the taker's: the path, the pieces, and the bytes of a keep.
pub const Taken = extern struct { id: u64, kind: Kind, offset: u64, size: u64, path_bytes: usize, text: [*]u8, text_bytes: usize };

pub const Answer = struct { errno: Errno, data: []const u8, stat: Request.Stat, cost: Request.Cost };

/// No ticket may be left.
pub fn deinit(remote: *Remote) void {
    if (remote.http) |*http| http.deinit();
    remote.routes.deinit(remote.gpa);
    for (remote.texts.keys()) |text| remote.gpa.free(text);
    for (remote.cached.keys(), remote.cached.values()) |path, description| remote.gpa.free(path.ptr[0 .. path.len + description.len]);
    inline for (.{ "tickets", "problems", "texts", "cached" }) |name| @field(remote, name).deinit(remote.gpa);
}

/// For the host, once, before it makes a request or grants a route.
pub fn connect(remote: *Remote, options: Http.Options) error{ OutOfMemory, Unavailable, Invalid }!void {
    const http: Http = try .init(remote.gpa, options);
    remote.mutex.lock();
    defer remote.mutex.unlock();
    std.debug.assert(remote.http == null);
    remote.http = http;
    if (remote.is_closed) remote.http.?.stop();
}

/// For the host.
pub fn grant(remote: *Remote, path: []const u8, route: Routes.Route) void {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    remote.routes.put(remote.gpa, path, route) catch {};
}

/// How many reads are worth having under way.
pub fn depth(remote: *Remote) usize {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    return if (remote.http) |*http| http.slot_count_max else 0;
}

/// Performs an operation for a caller without a loop. If the host interrupts, it gives ECANCELED.
pub fn perform(remote: *Remote, ticket: *Ticket) Errno {
    if (interrupt.isAsked()) return .CANCELED;
    remote.mutex.lock();
    defer remote.mutex.unlock();
    remote.issue(ticket);
    while (!ticket.is_answered) {
        remote.has_answer.wait(&remote.mutex, interrupt.deadline());
        remote.mutex.unlock();
        const is_interrupted = interrupt.isAsked();
        remote.mutex.lock();
        if (is_interrupted) if (std.mem.findScalar(*Ticket, remote.tickets.values(), ticket)) |i| remote.cancelAt(i);
    }
    return ticket.errno;
}

/// Performs a read if the cache has all of it in memory. That is sooner than another thread would wake.
pub fn readCached(remote: *Remote, request: *Request, reader: *CachedObject.Reader) bool {
    if (request.operation != .read or request.operation.read.done_bytes > 0) return false;
    const read = &request.operation.read;
    const object = known: {
        remote.mutex.lock();
        defer remote.mutex.unlock();
        break :known remote.cachedObject(std.mem.span(read.file.path.?)) orelse return false;
    };
    const whole = [_]Request.Vector{.{ .base = read.buffer.ptr, .len = read.buffer.len }};
    read.cost.hit_count += reader.readParts(object, if (read.vectors.len > 0) read.vectors else &whole, read.offset, read.parts) catch return false;
    read.step_bytes = read.buffer.len;
    request.errno = .SUCCESS;
    return true;
}

/// The request comes back through `pool`.
pub fn start(remote: *Remote, request: *Request, pool: *Pool) void {
    if (request.operation == .read and request.operation.read.vectors.len > 0) {
        request.operation.read.vectors = &.{};
        request.operation.read.has_dropped_vectors = true;
    }
    const ticket = remote.gpa.create(Ticket) catch {
        request.errno = .NOMEM;
        return pool.deliver(request);
    };
    ticket.* = switch (request.operation) {
        inline .open, .stat => |operation| .{ .kind = .stat, .path = std.mem.span(operation.path) },
        .publish => |publish| .{ .kind = .put, .path = std.mem.span(publish.path), .pieces = publish.pieces },
        .read => |read| .{ .kind = .read, .path = std.mem.span(read.file.path.?), .offset = read.offset + read.done_bytes, .buffer = read.rest() },
    };
    ticket.origin = .{ .request = request, .pool = pool };
    if (request.operation == .read) {
        const read = &request.operation.read;
        ticket.buffer.len = @min(ticket.buffer.len, read.file.stat.bytes -| ticket.offset);
        ticket.origin.?.parts = .{std.mem.sliceAsBytes(read.parts)};
        ticket.pieces = &ticket.origin.?.parts;
    }
    remote.mutex.lock();
    defer remote.mutex.unlock();
    remote.issue(ticket);
}

/// Fails the requests of one pool's loop with ECANCELED; with null, everything from now on.
pub fn cancel(remote: *Remote, pool: ?*const Pool) void {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    remote.is_closed = remote.is_closed or pool == null;
    var i = remote.tickets.count();
    while (i > 0) {
        i -= 1;
        const ticket = remote.tickets.values()[i];
        if (pool == null or (ticket.origin != null and ticket.origin.?.pool == pool)) remote.cancelAt(i);
    }
    if (pool == null) if (remote.http) |*http| http.stop();
    remote.has_work.broadcast();
}

fn cancelAt(remote: *Remote, ticket_index: usize) void {
    const ticket = remote.tickets.values()[ticket_index];
    if (ticket.filling == .none) {
        remote.tickets.swapRemoveAt(ticket_index);
        return remote.settle(ticket, .CANCELED, .{});
    }
    ticket.filling = .cancelled;
    if (ticket.routed) |*routed| remote.http.?.cancel(&routed.transfer);
}

/// For the host: the next ticket. Meanwhile its thread serves those that the cache can answer.
pub fn take(remote: *Remote, deadline: sync.Deadline) error{ Timeout, Stopped }!Taken {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    while (!remote.is_closed) {
        if (remote.taken_count == remote.issued_count) {
            if (deadline.hasPassed()) return error.Timeout;
            remote.has_work.wait(&remote.mutex, deadline);
            continue;
        }
        const id = remote.taken_count;
        remote.taken_count += 1;
        const ticket = remote.tickets.get(id) orelse continue;
        if (ticket.filling != .none or remote.settleFromCache(id, ticket) or remote.sendByRoute(id, ticket)) continue;
        const text = textOf(remote.gpa, ticket) catch {
            _ = remote.tickets.swapRemove(id);
            remote.settle(ticket, .NOMEM, .{});
            continue;
        };
        return .{ .id = id, .kind = ticket.kind, .offset = ticket.offset, .size = ticket.buffer.len, .path_bytes = ticket.path.len, .text = text.ptr, .text_bytes = text.len };
    }
    return error.Stopped;
}

pub fn isWanted(remote: *Remote, id: u64) bool {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    return remote.tickets.contains(id);
}

/// For the host. After a failure, `data` says what is wrong and the way out. That of a stat is
/// empty, or describes a `CachedObject`.
pub fn answer(remote: *Remote, id: u64, given: Answer) void {
    remote.mutex.lock();
    const ticket = if (remote.tickets.fetchSwapRemove(id)) |entry| entry.value else null;
    remote.mutex.unlock();
    // Out of the table it cannot be cancelled, so the copying needs no lock.
    const errno = if (given.errno == .SUCCESS) remote.fill(ticket orelse return, given) else given.errno;
    remote.mutex.lock();
    defer remote.mutex.unlock();
    if (given.errno != .SUCCESS and ticket != null) remote.noteProblem(problemKey(ticket.?.path, errno), given.data) catch {};
    if (errno == .SUCCESS and ticket.?.kind == .stat) remote.noteCached(ticket.?.path, given.data) catch {};
    remote.settle(ticket orelse return, errno, given.cost);
}

pub fn problem(remote: *Remote, path: []const u8, errno: Errno) ?[]const u8 {
    remote.mutex.lock();
    defer remote.mutex.unlock();
    return remote.problems.get(problemKey(path, errno));
}

fn problemKey(path: []const u8, errno: Errno) u64 {
    return std.hash.Wyhash.hash(@backingInt(errno), path);
}

fn issue(remote: *Remote, ticket: *Ticket) void {
    if (remote.is_closed) return remote.settle(ticket, .CANCELED, .{});
    if (ticket.kind == .read and ticket.buffer.len == 0) return remote.settle(ticket, .SUCCESS, .{});
    remote.tickets.put(remote.gpa, remote.issued_count, ticket) catch return remote.settle(ticket, .NOMEM, .{});
    remote.issued_count += 1;
    if (!remote.sendByRoute(remote.issued_count - 1, ticket)) remote.has_work.signal();
}

/// False if the host has to answer, as it has wherever requests are limited.
fn sendByRoute(remote: *Remote, id: u64, ticket: *Ticket) bool {
    if (ticket.kind != .read or ticket.routed != null or remote.request_cost_bytes.load(.monotonic) > 0) return false;
    if (!ticket.is_uncached and remote.cachedFor(ticket) != null) return false;
    const granted = remote.routes.find(ticket.path) orelse return false;
    const buffer = ticket.buffer[0..@min(ticket.buffer.len, granted.object_bytes -| ticket.offset)];
    if (buffer.len == 0) return false;
    const text, const route = granted.clone(remote.gpa, "") catch return false;
    ticket.routed = .{ .remote = remote, .id = id, .ticket = ticket, .route = route, .text = text, .transfer = .{
        .request = route.request,
        .range = .{ .offset = ticket.offset, .bytes = buffer.len },
        .buffer = buffer,
        .callback = onTransfer,
    } };
    remote.http.?.start(&ticket.routed.?.transfer) catch {
        remote.gpa.free(text);
        return false;
    };
    ticket.filling = .running;
    return true;
}

fn onTransfer(transfer: *Http.Transfer, head: []const u8) void {
    const routed: *Routed = @fieldParentPtr("transfer", transfer);
    const remote, const ticket = .{ routed.remote, routed.ticket };
    const is_right = routed.route.accepts(transfer, head);
    remote.gpa.free(routed.text);
    remote.mutex.lock();
    defer remote.mutex.unlock();
    _ = remote.tickets.swapRemove(routed.id);
    if (ticket.filling == .cancelled) return remote.settle(ticket, .CANCELED, .{});
    ticket.filling = .none;
    if (!is_right) {
        remote.routes.noteFailure(remote.gpa, ticket.path, transfer.status);
        return remote.issue(ticket);
    }
    remote.routes.noteSuccess();
    ticket.done_bytes = transfer.done_bytes;
    if (!ticket.is_uncached) return remote.settle(ticket, .SUCCESS, .{ .fetched_bytes = transfer.done_bytes });
    // The read is complete only once it has been written, which bounds what waits for the disk.
    ticket.kind = .keep;
    ticket.buffer.len = transfer.done_bytes;
    remote.issue(ticket);
}

/// False if the host has to answer.
fn settleFromCache(remote: *Remote, id: u64, ticket: *Ticket) bool {
    ticket.filling = .running;
    const cost = remote.waitForCache(ticket);
    const is_cancelled = ticket.filling == .cancelled;
    ticket.filling = .none;
    if (cost == null and !is_cancelled) return false;
    _ = remote.tickets.swapRemove(id);
    if (is_cancelled) ticket.done_bytes = 0;
    remote.settle(ticket, if (is_cancelled) .CANCELED else .SUCCESS, cost orelse .{});
    return true;
}

/// Lets go of the mutex meanwhile. Null unless the cache has all of a read.
fn waitForCache(remote: *Remote, ticket: *Ticket) ?Request.Cost {
    const object = remote.cachedFor(ticket) orelse return null;
    remote.mutex.unlock();
    defer remote.mutex.lock();
    var reader: CachedObject.Reader = .{};
    defer reader.close();
    const whole = [_]Request.Vector{.{ .base = ticket.buffer.ptr, .len = ticket.buffer.len }};
    const parts = std.mem.bytesAsSlice(Request.Part, ticket.pieces[0]);
    const hit_count = reader.readParts(object, &whole, ticket.offset, parts) catch {
        // Otherwise the host can ask the server for less.
        ticket.is_uncached = !reader.lists(object, parts[0]) and !reader.lists(object, parts[parts.len - 1]);
        return null;
    };
    ticket.done_bytes = ticket.buffer.len;
    return .{ .hit_count = hit_count };
}

fn cachedFor(remote: *const Remote, ticket: *const Ticket) ?CachedObject {
    return if (ticket.kind == .read and ticket.pieces.len > 0 and ticket.pieces[0].len > 0) remote.cachedObject(ticket.path) else null;
}

fn cachedObject(remote: *const Remote, path: []const u8) ?CachedObject {
    return if (remote.is_closed) null else .of(remote.cached.get(path) orelse return null);
}

/// A path keeps its first description, as the host keeps to the version that it saw first.
fn noteCached(remote: *Remote, path: []const u8, description: []const u8) Allocator.Error!void {
    if (description.len == 0 or remote.cached.contains(path)) return;
    try remote.cached.ensureUnusedCapacity(remote.gpa, 1);
    const both = try std.mem.concat(remote.gpa, u8, &.{ path, description });
    remote.cached.putAssumeCapacity(both[0..path.len], both[path.len..]);
}

fn textOf(gpa: Allocator, ticket: *const Ticket) Allocator.Error![]u8 {
    const kept = if (ticket.kind == .keep) ticket.buffer else "";
    var bytes = ticket.path.len + kept.len;
    for (ticket.pieces) |piece| bytes += piece.len;
    var text: std.ArrayList(u8) = try .initCapacity(gpa, bytes);
    text.appendSliceAssumeCapacity(ticket.path);
    for (ticket.pieces) |piece| text.appendSliceAssumeCapacity(piece);
    text.appendSliceAssumeCapacity(kept);
    return text.items;
}

fn fill(remote: *Remote, ticket: *Ticket, given: Answer) Errno {
    if (ticket.kind == .keep) return .SUCCESS;
    ticket.stat = given.stat;
    ticket.stat.inode = std.hash.Wyhash.hash(0, ticket.path);
    ticket.done_bytes = @min(given.data.len, ticket.buffer.len);
    @memcpy(ticket.buffer[0..ticket.done_bytes], given.data[0..ticket.done_bytes]);
    if (ticket.kind == .list) ticket.names = remote.gpa.dupe(u8, given.data) catch return .NOMEM;
    return .SUCCESS;
}

fn noteProblem(remote: *Remote, key: u64, text: []const u8) Allocator.Error!void {
    if (!remote.texts.contains(text) and remote.texts.count() < text_count_max) {
        try remote.texts.ensureUnusedCapacity(remote.gpa, 1);
        remote.texts.putAssumeCapacity(try remote.gpa.dupe(u8, text), {});
    }
    try remote.problems.put(remote.gpa, key, remote.texts.getKey(text) orelse return);
}

fn settle(remote: *Remote, ticket: *Ticket, errno: Errno, cost: Request.Cost) void {
    ticket.errno = errno;
    ticket.is_answered = true;
    const origin = ticket.origin orelse return remote.has_answer.broadcast();
    defer remote.gpa.destroy(ticket);
    origin.request.errno = errno;
    switch (origin.request.operation) {
        .open => |*open| {
            open.file = .{ .handle = -1, .stat = ticket.stat, .remote = remote, .path = open.path };
            open.cost = cost;
        },
        .stat => |*stat| stat.stat = ticket.stat,
        .publish => |*publish| publish.release(),
        .read => |*read| {
            read.step_bytes = ticket.done_bytes;
            read.cost.add(cost);
            read.cost.request_count += @intFromBool(ticket.routed != null);
        },
    }
    origin.pool.deliver(origin.request);
}

test {
    _ = Http;
    _ = Routes;
    _ = @import("crc32.zig");
}
