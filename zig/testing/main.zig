//! `ultar-shake`: runs seeded cases of the simulation or of a fuzz target. See docs/testing.md.

const std = @import("std");
const io = @import("io");
const Case = @import("Case.zig");
const Heap = @import("Heap.zig");
const simulation = @import("simulation.zig");
const watch = @import("watch.zig");

const usage =
    \\usage: ultar-shake simulate --seeds A..B
    \\       ultar-shake fuzz TARGET (--seconds N | --inputs N) [--seed S]
    \\
    \\B is not included, and seconds are of CPU time. TARGET is tar, indexes, rules, patterns,
    \\manifests, keys, pieces, zip, gzip, pairs, states, entrances or all.
    \\
;

/// Returns whether the input was accepted, or whether the simulation met no error.
const Body = *const fn (*Case) anyerror!bool;

const targets = [_]struct { []const u8, Body }{
    .{ "tar", @import("fuzz/tar.zig").run },
    .{ "indexes", @import("fuzz/indexes.zig").run },
    .{ "rules", @import("fuzz/rules.zig").run },
    .{ "patterns", @import("fuzz/patterns.zig").run },
    .{ "manifests", @import("fuzz/manifests.zig").run },
    .{ "keys", @import("fuzz/keys.zig").run },
    .{ "pieces", @import("fuzz/pieces.zig").run },
    .{ "zip", @import("fuzz/shards.zig").zip },
    .{ "gzip", @import("fuzz/shards.zig").gzip },
    .{ "pairs", @import("fuzz/shards.zig").pairs },
    .{ "states", @import("fuzz/states.zig").run },
    .{ "entrances", @import("fuzz/indexes.zig").ofContainers },
};

pub const panic = std.debug.FullPanic(watch.onPanic);
pub const debug = struct {
    pub const handleSegfault = watch.onSegfault;
};

var heap: Heap = undefined;

/// For `io.memory`.
pub fn mapPages(bytes: usize) error{OutOfMemory}![]u8 {
    return heap.take(bytes, .fromByteUnits(io.memory.page_bytes)) orelse error.OutOfMemory;
}

pub fn unmapPages(buffer: []u8) void {
    heap.give(buffer);
}

const Plan = struct { seed: u64, count: u64 = std.math.maxInt(u64), seconds: u64 = std.math.maxInt(u32) };

pub fn main(init: std.process.Init.Minimal) !u8 {
    heap = try .init();
    watch.start();
    const words = try init.args.toSlice(std.heap.c_allocator);
    execute(words[1..]) catch {
        std.debug.print("{s}", .{usage});
        return 2;
    };
    return 0;
}

fn execute(words: []const [:0]const u8) !void {
    if (words.len == 3 and std.mem.eql(u8, words[0], "simulate") and std.mem.eql(u8, words[1], "--seeds")) {
        const start, const end = std.mem.cut(u8, words[2], "..") orelse return error.Usage;
        const seed = try std.fmt.parseUnsigned(u64, start, 10);
        return repeat(null, simulation.run, .{ .seed = seed, .count = try std.math.sub(u64, try std.fmt.parseUnsigned(u64, end, 10), seed) });
    }
    if (words.len < 4 or words.len % 2 != 0 or !std.mem.eql(u8, words[0], "fuzz")) return error.Usage;
    var plan: Plan = .{ .seed = io.sync.clockNs() };
    for (1..words.len / 2) |i| {
        const flag = std.meta.stringToEnum(enum { @"--seed", @"--inputs", @"--seconds" }, words[2 * i]) orelse return error.Usage;
        const number = try std.fmt.parseUnsigned(u64, words[2 * i + 1], 10);
        switch (flag) {
            .@"--seed" => plan.seed = number,
            .@"--inputs" => plan.count = number,
            .@"--seconds" => plan.seconds = number,
        }
    }
    var is_known = false;
    for (targets) |target| if (std.mem.eql(u8, words[1], target[0]) or std.mem.eql(u8, words[1], "all")) {
        is_known = true;
        repeat(target[0], target[1], plan);
    };
    if (!is_known) return error.Usage;
}

fn repeat(target: ?[]const u8, body: Body, plan: Plan) void {
    var arena: std.heap.ArenaAllocator = .init(std.heap.c_allocator);
    defer arena.deinit();
    const start_ms = cpuMs();
    var count: u64 = 0;
    var accepted_count: u64 = 0;
    while (count < plan.count and (count % 64 != 0 or (cpuMs() - start_ms) / 1000 < plan.seconds)) : (count += 1) {
        const seed = plan.seed +% count;
        watch.enter(target, seed);
        var prng: std.Random.DefaultPrng = .init(seed);
        var case: Case = .{ .arena = arena.allocator(), .random = prng.random(), .heap = &heap, .storage = .init(arena.allocator(), ~seed) };
        heap.reset(&case.storage);
        accepted_count += @intFromBool(body(&case) catch |err| std.debug.panic("unexpected error.{t}", .{err}));
        case.storage.deinit();
        Case.expect(heap.held_bytes == 0, "{d} bytes of memory have leaked", .{heap.held_bytes});
        _ = arena.reset(.{ .retain_with_limit = 16 << 20 });
    }
    var buffer: [256]u8 = undefined;
    const line = std.mem.print(&buffer, "{s}: {d} {s} from seed {d}, {d} {s}, in {d} ms of CPU\n", .{
        target orelse "simulate",
        count,
        if (target == null) "runs" else "inputs",
        plan.seed,
        accepted_count,
        if (target == null) "without an error" else "accepted",
        cpuMs() - start_ms,
    }) catch unreachable;
    _ = io.blocking.writeAll(1, line);
}

fn cpuMs() u64 {
    var time: std.c.timespec = undefined;
    std.debug.assert(std.c.clock_gettime(.PROCESS_CPUTIME_ID, &time) == 0);
    return @intCast(time.sec * 1000 + @divTrunc(time.nsec, std.time.ns_per_ms));
}
