//! GETs through libcurl's multi interface, all on one thread, which starts with the first.
//!
//! A body goes straight into its transfer's buffer. Nothing is tried again here. Any thread may
//! call any function, and it does not survive a fork.

const std = @import("std");
const linux = std.os.linux;
const Queue = @import("queue.zig").Queue;
const Request = @import("Request.zig");
const curl = @import("curl.zig");
const descriptors = @import("descriptors.zig");
const interrupt = @import("interrupt.zig");
const sync = @import("sync.zig");
const Http = @This();

gpa: std.mem.Allocator,
library: curl.Library,
/// It has the host's options, and is copied for each slot.
template: *curl.Easy,
silence_ns_max: u64,
slot_count_max: usize,

mutex: sync.Mutex = .{},
waiting: Queue(Transfer) = .{},
thread: ?std.Thread = null,
bell: i32 = -1,
is_stopping: bool = false,
has_cancelled: std.atomic.Value(bool) = .init(false),

// The thread's own:
epoll: i32 = -1,
/// It holds the connections, and is there as long as any slot.
multi: ?*curl.Multi = null,
slots: std.ArrayList(*Slot) = .empty,
idle_slots: Queue(Slot) = .{},
/// When libcurl wants to be called.
timer: sync.Deadline = .never,

/// Its owner keeps it, and all that it points to, alive until the callback has run.
pub const Transfer = struct {
    /// As `ultar_remote_get` in ultar.h describes it.
    request: []const u8,
    /// Null asks for all.
    range: ?Request.Part,
    buffer: []u8,
    /// Runs on the thread, which waits for it. `head` is the last answer's, and is gone afterwards.
    callback: *const fn (*Transfer, head: []const u8) void,
    is_cancelled: std.atomic.Value(bool) = .init(false),
    next: ?*Transfer = null,

    // The result. A body that is longer than the buffer ends with libcurl's write error.
    code: curl.Code = .ok,
    status: u16 = 0,
    done_bytes: usize = 0,
};

const Slot = struct {
    easy: *curl.Easy,
    transfer: ?*Transfer = null,
    headers: ?*curl.List = null,
    heard_ns: u64 = 0,
    head: [head_bytes_max]u8 = undefined,
    head_bytes: usize = 0,
    next: ?*Slot = null,
};

/// Lines that do not fit are left out. Servers' own limit is usually half of this.
pub const head_bytes_max = 16 << 10;

/// Beside one for each slot, for requests that are redirected to another host.
const spare_connection_count = 8;

/// How often silent transfers are looked for.
const sweep_ms = 50;

/// After this long without a transfer, the connections are closed.
const idle_ms = 10_000;

/// `ultar_http_option` in ultar.h.
pub const Setting = extern struct { option: curl.Option, number: c_long, text: ?[*:0]const u8 };

pub const Options = struct { library_path: [*:0]const u8, settings: []const Setting, silence_ms_max: u64, transfer_count_max: usize };

/// Once it has been used, it must not move.
pub fn init(gpa: std.mem.Allocator, options: Options) error{ OutOfMemory, Unavailable, Invalid }!Http {
    const library: curl.Library = try .open(options.library_path);
    const template = library.easy_init() orelse return error.OutOfMemory;
    errdefer library.easy_cleanup(template);
    for (options.settings) |setting| {
        const code = if (setting.option.takesNumber()) library.easy_setopt(template, setting.option, setting.number) else library.easy_setopt(template, setting.option, setting.text);
        if (code != .ok) return error.Invalid;
    }
    _ = library.easy_setopt(template, .write_function, &takeBody);
    _ = library.easy_setopt(template, .header_function, &takeLine);
    return .{
        .gpa = gpa,
        .library = library,
        .template = template,
        .silence_ns_max = options.silence_ms_max *| std.time.ns_per_ms,
        .slot_count_max = @max(1, @min(options.transfer_count_max, descriptors.countMax() * 3 / 4)),
    };
}

pub fn deinit(http: *Http) void {
    http.stop();
    if (http.thread) |thread| thread.join();
    if (http.bell >= 0) _ = linux.close(http.bell);
    http.library.easy_cleanup(http.template);
}

/// Aborts all transfers, now and later, and closes the connections.
pub fn stop(http: *Http) void {
    http.mutex.lock();
    defer http.mutex.unlock();
    http.is_stopping = true;
    http.ring();
}

/// After an error, the callback does not run.
pub fn start(http: *Http, transfer: *Transfer) error{ Unavailable, Stopped }!void {
    http.mutex.lock();
    defer http.mutex.unlock();
    if (http.is_stopping) return error.Stopped;
    if (http.thread == null) try http.startThread();
    if (http.waiting.isEmpty()) http.ring();
    http.waiting.push(transfer);
}

/// Waits for a transfer, whose callback it sets, and returns the part of `head` that was filled.
/// If the host interrupts, the transfer is aborted.
pub fn perform(http: *Http, transfer: *Transfer, head: *[head_bytes_max]u8) error{ Unavailable, Stopped }![]u8 {
    var waiter: Waiter = .{ .transfer = transfer.*, .head = head };
    waiter.transfer.callback = Waiter.wake;
    try http.start(&waiter.transfer);
    waiter.mutex.lock();
    defer waiter.mutex.unlock();
    while (!waiter.is_done) {
        waiter.done.wait(&waiter.mutex, interrupt.deadline());
        waiter.mutex.unlock();
        defer waiter.mutex.lock();
        if (interrupt.isAsked()) http.cancel(&waiter.transfer);
    }
    transfer.* = waiter.transfer;
    return waiter.head;
}

const Waiter = struct {
    transfer: Transfer,
    head: []u8,
    mutex: sync.Mutex = .{},
    done: sync.Condition = .{},
    is_done: bool = false,

    fn wake(transfer: *Transfer, head: []const u8) void {
        const waiter: *Waiter = @fieldParentPtr("transfer", transfer);
        waiter.mutex.lock();
        defer waiter.mutex.unlock();
        waiter.head.len = head.len;
        @memcpy(waiter.head, head);
        waiter.is_done = true;
        waiter.done.signal();
    }
};

/// The callback runs soon, if it has not begun.
pub fn cancel(http: *Http, transfer: *Transfer) void {
    transfer.is_cancelled.store(true, .monotonic);
    if (!http.has_cancelled.swap(true, .acq_rel)) http.ring();
}

/// The value of a line of a head, without the space around it.
pub fn header(head: []const u8, comptime name: []const u8) ?[]const u8 {
    var lines = std.mem.splitScalar(u8, head, '\n');
    while (lines.next()) |line| {
        if (std.ascii.startsWithIgnoreCase(line, name ++ ":")) return std.mem.trim(u8, line[name.len + 1 ..], " \t\r");
    }
    return null;
}

fn ring(http: *const Http) void {
    if (http.bell >= 0) _ = linux.write(http.bell, std.mem.asBytes(&@as(u64, 1)), 8);
}

fn startThread(http: *Http) error{Unavailable}!void {
    _ = descriptors.makeRoom(2, descriptors.countMax());
    if (http.bell < 0) http.bell = try descriptorOf(linux.eventfd(0, linux.EFD.CLOEXEC | linux.EFD.NONBLOCK));
    http.epoll = try descriptorOf(linux.epoll_create1(linux.EPOLL.CLOEXEC));
    errdefer _ = linux.close(http.epoll);
    _ = watch(undefined, http.bell, curl.poll_in, http, null);
    exit.watch();
    http.thread = sync.spawn(run, .{http}) catch return error.Unavailable;
}

fn descriptorOf(result: usize) error{Unavailable}!i32 {
    return if (linux.errno(result) == .SUCCESS) @intCast(result) else error.Unavailable;
}

fn run(http: *Http) void {
    var waiting: Queue(Transfer) = .{};
    var sweep: sync.Deadline = .now;
    var idle: sync.Deadline = .never;
    var events: [256]linux.epoll_event = undefined;
    exit.enter();
    defer exit.leave();
    defer _ = linux.close(http.epoll);
    while (true) {
        const has_cancelled = http.has_cancelled.swap(false, .acq_rel);
        http.mutex.lock();
        while (http.waiting.pop()) |transfer| waiting.push(transfer);
        const is_stopping = http.is_stopping;
        http.mutex.unlock();
        if (has_cancelled or is_stopping or sweep.hasPassed()) {
            http.abortUnwanted(&waiting, is_stopping);
            sweep = .after(sweep_ms);
        }
        if (is_stopping) return http.closeConnections();
        while (!waiting.isEmpty() and (!http.idle_slots.isEmpty() or http.addSlot(&waiting))) http.begin(waiting.pop().?);

        const is_busy = for (http.slots.items) |slot| (if (slot.transfer != null) break true) else !waiting.isEmpty();
        if (!is_busy and idle.hasPassed()) http.closeConnections();
        if (is_busy or http.multi == null) idle = .never else if (idle.at_ns == sync.Deadline.never.at_ns) idle = .after(idle_ms);
        const wake_ns = @min(http.timer.at_ns, if (is_busy) sweep.at_ns else idle.at_ns);
        const wait_ms = std.math.cast(i32, (wake_ns -| sync.clockNs() +| (std.time.ns_per_ms - 1)) / std.time.ns_per_ms) orelse -1;
        exit.leave();
        const result = linux.epoll_wait(http.epoll, &events, events.len, wait_ms);
        exit.enter();
        for (events[0..if (linux.errno(result) == .SUCCESS) result else 0]) |event| {
            var count: u64 = undefined;
            if (event.data.fd == http.bell) _ = linux.read(http.bell, std.mem.asBytes(&count), 8) else http.act(event.data.fd);
        }
        if (http.timer.hasPassed()) {
            http.timer = .never;
            http.act(curl.socket_timeout);
        }
    }
}

fn act(http: *Http, socket: c_int) void {
    var count: c_int = undefined;
    const multi = http.multi orelse return;
    _ = http.library.multi_socket_action(multi, socket, 0, &count);
    while (http.library.multi_info_read(multi, &count)) |message| {
        var slot: *Slot = undefined;
        _ = http.library.easy_getinfo(message.easy, .private, &slot);
        http.finish(slot, @fromBackingInt(message.data.code));
    }
}

/// If there can be no slot at all, a transfer fails.
fn addSlot(http: *Http, waiting: *Queue(Transfer)) bool {
    if (http.slots.items.len == http.slot_count_max) return false;
    // Each may keep a connection open.
    if (!descriptors.makeRoom(1, descriptors.countMax()) and http.slots.items.len >= 8) return false;
    const slot = http.newSlot() catch {
        if (http.slots.items.len == 0) fail(waiting.pop().?, .out_of_memory);
        return false;
    };
    descriptors.hold(1);
    http.idle_slots.push(slot);
    return true;
}

fn newSlot(http: *Http) error{OutOfMemory}!*Slot {
    if (http.multi == null) {
        const multi = http.library.multi_init() orelse return error.OutOfMemory;
        _ = http.library.multi_setopt(multi, .socket_function, &watch);
        _ = http.library.multi_setopt(multi, .socket_data, http);
        _ = http.library.multi_setopt(multi, .timer_function, &setTimer);
        _ = http.library.multi_setopt(multi, .timer_data, http);
        http.multi = multi;
    }
    _ = http.library.multi_setopt(http.multi.?, .connection_count_max, @as(c_long, @intCast(http.slots.items.len + spare_connection_count)));
    try http.slots.ensureUnusedCapacity(http.gpa, 1);
    const slot = try http.gpa.create(Slot);
    errdefer http.gpa.destroy(slot);
    slot.* = .{ .easy = http.library.easy_duphandle(http.template) orelse return error.OutOfMemory };
    for ([_]curl.Option{ .write_data, .header_data, .private }) |option| _ = http.library.easy_setopt(slot.easy, option, slot);
    http.slots.appendAssumeCapacity(slot);
    return slot;
}

fn begin(http: *Http, transfer: *Transfer) void {
    const slot = http.idle_slots.pop().?;
    slot.transfer = transfer;
    slot.head_bytes = 0;
    slot.heard_ns = sync.clockNs();
    http.prepare(slot, transfer) catch http.finish(slot, .out_of_memory);
}

fn prepare(http: *Http, slot: *Slot, transfer: *const Transfer) error{OutOfMemory}!void {
    const library = &http.library;
    var lines = std.mem.tokenizeScalar(u8, transfer.request, 0);
    if (library.easy_setopt(slot.easy, .url, lines.next().?.ptr) != .ok) return error.OutOfMemory;
    while (lines.next()) |line| {
        if (std.mem.cutPrefix(u8, line, ":proxy ")) |proxy| {
            if (library.easy_setopt(slot.easy, .proxy, if (proxy.len == 0) null else @as(?[*]const u8, proxy.ptr)) != .ok) return error.OutOfMemory;
        } else if (std.mem.cutPrefix(u8, line, ":authorities ")) |path| {
            if (library.easy_setopt(slot.easy, .authorities, path.ptr) != .ok) return error.OutOfMemory;
        } else slot.headers = library.slist_append(slot.headers, @ptrCast(line.ptr)) orelse return error.OutOfMemory;
    }
    _ = library.easy_setopt(slot.easy, .headers, slot.headers);
    var text: [48]u8 = undefined;
    const range: ?[*]const u8 = if (transfer.range) |part| (std.fmt.bufPrint(&text, "{d}-{d}\x00", .{ part.offset, part.offset +| part.bytes -| 1 }) catch unreachable).ptr else null;
    if (library.easy_setopt(slot.easy, .range, range) != .ok) return error.OutOfMemory;
    if (library.multi_add_handle(http.multi.?, slot.easy) != 0) return error.OutOfMemory;
}

fn finish(http: *Http, slot: *Slot, code: curl.Code) void {
    const transfer = slot.transfer.?;
    var status: c_long = 0;
    if (slot.head_bytes > 0) _ = http.library.easy_getinfo(slot.easy, .status, &status);
    _ = http.library.multi_remove_handle(http.multi.?, slot.easy);
    http.library.slist_free_all(slot.headers);
    slot.headers = null;
    slot.transfer = null;
    http.idle_slots.push(slot);
    transfer.code = code;
    transfer.status = std.math.lossyCast(u16, status);
    transfer.callback(transfer, slot.head[0..slot.head_bytes]);
}

fn fail(transfer: *Transfer, code: curl.Code) void {
    transfer.code = code;
    transfer.callback(transfer, "");
}

fn abortUnwanted(http: *Http, waiting: *Queue(Transfer), all: bool) void {
    var unstarted = waiting.take();
    while (unstarted.pop()) |transfer| {
        if (all or transfer.is_cancelled.load(.monotonic)) fail(transfer, .aborted) else waiting.push(transfer);
    }
    const now_ns = sync.clockNs();
    for (http.slots.items) |slot| {
        const transfer = slot.transfer orelse continue;
        if (all or transfer.is_cancelled.load(.monotonic)) {
            http.finish(slot, .aborted);
        } else if (now_ns -| slot.heard_ns > http.silence_ns_max) http.finish(slot, .timed_out);
    }
}

fn closeConnections(http: *Http) void {
    descriptors.release(http.slots.items.len);
    for (http.slots.items) |slot| {
        http.library.easy_cleanup(slot.easy);
        http.gpa.destroy(slot);
    }
    http.slots.clearAndFree(http.gpa);
    http.idle_slots = .{};
    if (http.multi) |multi| _ = http.library.multi_cleanup(multi);
    http.multi = null;
    http.timer = .never;
}

fn takeLine(line: [*]const u8, _: usize, size: usize, slot: *Slot) callconv(.c) usize {
    slot.heard_ns = sync.clockNs();
    if (std.mem.startsWith(u8, line[0..size], "HTTP/")) slot.head_bytes = 0;
    if (size > slot.head.len - slot.head_bytes) return size;
    @memcpy(slot.head[slot.head_bytes..][0..size], line);
    slot.head_bytes += size;
    return size;
}

fn takeBody(data: [*]const u8, _: usize, size: usize, slot: *Slot) callconv(.c) usize {
    slot.heard_ns = sync.clockNs();
    const transfer = slot.transfer.?;
    const count = @min(size, transfer.buffer.len - transfer.done_bytes);
    @memcpy(transfer.buffer[transfer.done_bytes..][0..count], data);
    transfer.done_bytes += count;
    return count;
}

fn watch(_: *curl.Easy, socket: c_int, what: c_int, http: *Http, _: ?*anyopaque) callconv(.c) c_int {
    var event: linux.epoll_event = .{ .events = 0, .data = .{ .fd = socket } };
    if (what & curl.poll_in != 0) event.events |= linux.EPOLL.IN;
    if (what & curl.poll_out != 0) event.events |= linux.EPOLL.OUT;
    if (what == curl.poll_remove) {
        _ = linux.epoll_ctl(http.epoll, linux.EPOLL.CTL_DEL, socket, null);
    } else if (linux.errno(linux.epoll_ctl(http.epoll, linux.EPOLL.CTL_ADD, socket, &event)) == .EXIST) {
        _ = linux.epoll_ctl(http.epoll, linux.EPOLL.CTL_MOD, socket, &event);
    }
    return 0;
}

fn setTimer(_: *curl.Multi, milliseconds: c_long, http: *Http) callconv(.c) c_int {
    http.timer = if (milliseconds < 0) .never else if (milliseconds == 0) .now else .after(std.math.lossyCast(u32, milliseconds));
    return 0;
}

/// The TLS library frees its state when the process exits. By then, no thread may be inside it.
const exit = struct {
    var is_watched: std.atomic.Value(bool) = .init(false);
    var has_begun: std.atomic.Value(bool) = .init(false);
    var inside_count: std.atomic.Value(u32) = .init(0);

    extern "c" fn atexit(*const fn () callconv(.c) void) c_int;

    fn watch() void {
        if (is_watched.swap(true, .monotonic)) return;
        _ = atexit(awaitThreads);
        _ = std.c.pthread_atfork(null, null, forgetThreads);
    }

    fn enter() void {
        _ = inside_count.fetchAdd(1, .seq_cst);
        if (!has_begun.load(.seq_cst)) return;
        leave();
        while (true) _ = linux.pause();
    }

    fn leave() void {
        _ = inside_count.fetchSub(1, .seq_cst);
    }

    fn awaitThreads() callconv(.c) void {
        has_begun.store(true, .seq_cst);
        const deadline: sync.Deadline = .after(1000);
        while (inside_count.load(.seq_cst) > 0 and !deadline.hasPassed()) std.Thread.yield() catch {};
    }

    fn forgetThreads() callconv(.c) void {
        inside_count.store(0, .monotonic);
    }
};

test "a header is found by its name in any case" {
    const head = "HTTP/1.1 206 Partial\r\nX-ETag: other\r\netag:  \"a:b\" \r\n\r\n";
    try std.testing.expectEqualStrings("\"a:b\"", header(head, "ETag").?);
    try std.testing.expectEqual(null, header(head, "Content-Range"));
}
