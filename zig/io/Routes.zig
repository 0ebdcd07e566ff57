//! The objects that the engine may read by itself for a while, and how. The host grants each.
//!
//! Only the very answer that is expected counts. All else is left to the host, which tries again,
//! and knows what it means. The remote's mutex guards this.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Http = @import("Http.zig");
const sync = @import("sync.zig");
const Routes = @This();

/// A key and its route's texts are one allocation.
by_path: std.array_hash_map.String(Route) = .empty,
/// Rises with each success and falls with each failure, so a server that never gives what is
/// expected is soon left to the host.
credit: i64 = 1024,

const count_max = 1 << 16;

pub const Route = struct {
    /// As a transfer takes it.
    request: []const u8,
    /// The ETag without its quotes, or empty if any will do.
    tag: []const u8,
    object_bytes: u64,
    expiry: sync.Deadline,

    pub fn accepts(route: Route, transfer: *const Http.Transfer, head: []const u8) bool {
        if (transfer.code != .ok or transfer.status != 206 or transfer.done_bytes != transfer.buffer.len) return false;
        var text: [80]u8 = undefined;
        const offset = transfer.range.?.offset;
        const range = std.fmt.bufPrint(&text, "bytes {d}-{d}/{d}", .{ offset, offset + transfer.buffer.len - 1, route.object_bytes }) catch unreachable;
        const tag = std.mem.trim(u8, Http.header(head, "etag") orelse "", "\"");
        return std.mem.eql(u8, range, Http.header(head, "content-range") orelse "") and (route.tag.len == 0 or std.mem.eql(u8, tag, route.tag));
    }

    /// The copy's texts follow `prefix` in one allocation, which is returned with it.
    pub fn clone(route: Route, gpa: Allocator, prefix: []const u8) Allocator.Error!struct { []u8, Route } {
        const text = try std.mem.concat(gpa, u8, &.{ prefix, route.request, route.tag });
        var copy = route;
        copy.request = text[prefix.len..][0..route.request.len];
        copy.tag = text[text.len - route.tag.len ..];
        return .{ text, copy };
    }
};

pub fn deinit(routes: *Routes, gpa: Allocator) void {
    routes.clear(gpa);
    routes.by_path.deinit(gpa);
}

pub fn put(routes: *Routes, gpa: Allocator, path: []const u8, route: Route) Allocator.Error!void {
    if (routes.credit <= 0) return;
    routes.drop(gpa, path);
    if (routes.by_path.count() == count_max) routes.clear(gpa);
    try routes.by_path.ensureUnusedCapacity(gpa, 1);
    const text, const copy = try route.clone(gpa, path);
    routes.by_path.putAssumeCapacity(text[0..path.len], copy);
}

pub fn find(routes: *const Routes, path: []const u8) ?Route {
    const route = routes.by_path.get(path) orelse return null;
    return if (route.expiry.hasPassed()) null else route;
}

pub fn noteSuccess(routes: *Routes) void {
    routes.credit += 1;
}

/// After a sign of throttling, all requests go through the host, which paces them.
pub fn noteFailure(routes: *Routes, gpa: Allocator, path: []const u8, status: u16) void {
    routes.credit -= 1;
    if (status == 429 or status == 503) routes.clear(gpa) else routes.drop(gpa, path);
}

fn drop(routes: *Routes, gpa: Allocator, path: []const u8) void {
    if (routes.by_path.fetchSwapRemove(path)) |entry| free(gpa, entry.key, entry.value);
}

fn clear(routes: *Routes, gpa: Allocator) void {
    for (routes.by_path.keys(), routes.by_path.values()) |path, route| free(gpa, path, route);
    routes.by_path.clearRetainingCapacity();
}

fn free(gpa: Allocator, path: []const u8, route: Route) void {
    gpa.free(path.ptr[0 .. path.len + route.request.len + route.tag.len]);
}

test "only the range that was asked for, of the same object, is accepted" {
    const route: Route = .{ .request = "", .tag = "v1", .object_bytes = 100, .expiry = .never };
    var buffer: [10]u8 = undefined;
    var transfer: Http.Transfer = .{ .request = "", .range = .{ .offset = 20, .bytes = 10 }, .buffer = &buffer, .callback = undefined, .status = 206, .done_bytes = 10 };
    const right = "ETag: \"v1\"\r\nContent-Range: bytes 20-29/100\r\n";
    try std.testing.expect(route.accepts(&transfer, right));
    for ([_][]const u8{
        "ETag: \"v2\"\r\nContent-Range: bytes 20-29/100\r\n",
        "ETag: \"v1\"\r\nContent-Range: bytes 10-19/100\r\n",
        "ETag: \"v1\"\r\nContent-Range: bytes 20-29/101\r\n",
        "Content-Range: bytes 20-29/100\r\n",
    }) |head| try std.testing.expect(!route.accepts(&transfer, head));
    transfer.done_bytes = 9;
    try std.testing.expect(!route.accepts(&transfer, right));
}
