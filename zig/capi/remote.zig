//! `ultar_remote_*`.

const io = @import("io");
const types = @import("types.zig");

const gpa = types.gpa;

const Answer = extern struct { error_number: u16, size: u64, stamp: u64, cost: io.Request.Cost };
const Reply = extern struct { code: c_int, status: u16, body_bytes: usize, head_bytes: usize, head: [io.Http.head_bytes_max]u8 };

export fn ultar_set_interrupt_check(check: *const fn () callconv(.c) bool) void {
    io.interrupt.check.store(check, .monotonic);
}

export fn ultar_remote_new() ?*io.Remote {
    const remote = gpa.create(io.Remote) catch return null;
    ultar_remote_reset(remote);
    return remote;
}

export fn ultar_remote_reset(remote: *io.Remote) void {
    remote.* = .{ .gpa = gpa };
}

export fn ultar_remote_connect(remote: *io.Remote, library_path: [*:0]const u8, settings: [*]const io.Http.Setting, count: usize, silence_ms_max: u64, transfer_count_max: usize) types.Status {
    remote.connect(.{ .library_path = library_path, .settings = settings[0..count], .silence_ms_max = silence_ms_max, .transfer_count_max = transfer_count_max }) catch |err| return .of(err);
    return .ok;
}

export fn ultar_remote_get(remote: *io.Remote, request: types.Text, range: ?*const io.Request.Part, body: [*]u8, size: usize, reply: *Reply) types.Status {
    var transfer: io.Http.Transfer = .{ .request = request.slice(), .range = if (range) |part| part.* else null, .buffer = body[0..size], .callback = undefined };
    reply.head_bytes = (remote.http.?.perform(&transfer, &reply.head) catch |err| return .of(err)).len;
    reply.code = @backingInt(transfer.code);
    reply.status = transfer.status;
    reply.body_bytes = transfer.done_bytes;
    return .ok;
}

export fn ultar_remote_grant(remote: *io.Remote, url: types.Text, request: types.Text, tag: types.Text, object_bytes: u64, milliseconds: u32) void {
    remote.grant(url.slice(), .{ .request = request.slice(), .tag = tag.slice(), .object_bytes = object_bytes, .expiry = .after(milliseconds) });
}

export fn ultar_remote_set_cost(remote: *io.Remote, bytes: u64) void {
    remote.request_cost_bytes.store(@min(bytes, 1 << 30), .monotonic);
}

export fn ultar_remote_take(remote: *io.Remote, milliseconds: u32, ticket: *io.Remote.Taken) types.Status {
    ticket.* = remote.take(.after(milliseconds)) catch |err| return .of(err);
    return .ok;
}

export fn ultar_remote_is_wanted(remote: *io.Remote, id: u64) bool {
    return remote.isWanted(id);
}

export fn ultar_remote_answer(remote: *io.Remote, id: u64, answer: *const Answer, data: [*]const u8, size: usize) void {
    remote.answer(id, .{
        .errno = @fromBackingInt(answer.error_number),
        .data = data[0..size],
        .stat = .{ .bytes = answer.size, .mtime_ns = answer.stamp },
        .cost = answer.cost,
    });
}

export fn ultar_remote_close(remote: *io.Remote) void {
    remote.cancel(null);
}

export fn ultar_remote_free(remote: *io.Remote) void {
    remote.deinit();
    gpa.destroy(remote);
}

export fn ultar_cache_read(description: types.Text, parts: [*]const io.Request.Part, part_count: usize, data: [*]u8, hits: [*]bool) void {
    @memset(hits[0..part_count], false);
    const object = io.CachedObject.of(description.slice()) orelse return;
    var reader: io.CachedObject.Reader = .{};
    defer reader.close();
    var rest = data;
    for (parts[0..part_count], hits) |part, *hit| {
        hit.* = reader.read(object, part.offset, rest[0..part.bytes]) != error.Miss;
        rest += part.bytes;
    }
}
