//! One suite for every back end.

const std = @import("std");
const testing = std.testing;
const gpa = testing.allocator;
const io = @import("root.zig");

const Storage = struct {
    folder: testing.TmpDir,
    simulator: io.Simulator,
    loop: io.Loop,
    arena: std.heap.ArenaAllocator,

    const Kind = enum { uring, threads, simulator };

    fn forEach(body: fn (*Storage) anyerror!void) !void {
        for (std.enums.values(Kind)) |kind| {
            var storage: Storage = .{ .folder = testing.tmpDir(.{}), .simulator = .init(gpa, 1), .arena = .init(gpa), .loop = undefined };
            defer storage.folder.cleanup();
            defer storage.simulator.deinit();
            defer storage.arena.deinit();
            var reason: []const u8 = "";
            storage.loop = io.Loop.init(gpa, .{
                .backend = if (kind == .uring) .uring else .threads,
                .depth = 4,
                .simulator = if (kind == .simulator) &storage.simulator else null,
            }, &reason) catch |err| if (err == error.Unavailable) continue else return err;
            defer storage.loop.deinit();
            try body(&storage);
        }
    }

    fn path(storage: *Storage, number: usize) ![:0]const u8 {
        return storage.arena.allocator().printSentinel(".zig-cache/tmp/{s}/new/{d}", .{ storage.folder.sub_path, number }, 0);
    }

    fn write(storage: *Storage, number: usize, bytes: []const u8) ![:0]const u8 {
        const target = try storage.path(number);
        var request: io.Request = .{
            .operation = .{ .publish = .{ .path = target, .pieces = &.{ bytes[0..1], bytes[1..] } } },
            .callback = ignoreRequest,
        };
        storage.loop.submit(&request, .normal);
        storage.run();
        try testing.expectEqual(.SUCCESS, request.errno);
        return target;
    }

    fn run(storage: *Storage) void {
        while (storage.loop.pending_count > 0) _ = storage.loop.poll(.never);
    }

    fn readOf(storage: *Storage, file: [:0]const u8, offset: u64, bytes: usize) !io.Files.Read {
        const buffer = try storage.arena.allocator().alloc(u8, bytes);
        return .{ .path = file, .offset = offset, .buffer = buffer, .wanted_bytes = bytes, .callback = ignoreRead };
    }

    fn ignoreRequest(_: *io.Request) void {}
    fn ignoreRead(_: *io.Files.Read) void {}
};

test "a read with vectors fills each in turn, however many there are, and leaves the buffer alone" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            var contents: [9000]u8 = undefined;
            var prng: std.Random.DefaultPrng = .init(3);
            prng.random().bytes(&contents);
            var files: io.Files = .init(&storage.loop);
            defer files.deinit();
            var targets: [2000][4]u8 = @splat(@splat(0));
            var vectors: [targets.len]io.Request.Vector = undefined;
            for (&vectors, &targets) |*vector, *target| vector.* = .{ .base = target, .len = 3 };
            var read = try storage.readOf(try storage.write(0, &contents), 7, 3 * targets.len);
            @memset(read.buffer, 0);
            read.vectors = &vectors;
            files.submit(&read);
            storage.run();
            try testing.expectEqual(read.buffer.len, read.done_bytes);
            for (targets, 0..) |target, i| try testing.expectEqual(contents[7 + 3 * i ..][0..3].* ++ .{0}, target);
            try testing.expect(std.mem.allEqual(u8, read.buffer, 0));
        }
    }.body);
}

test "more reads than the depth, of more files than may be open, all give their bytes" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            var prng: std.Random.DefaultPrng = .init(2);
            var contents: [10][5000]u8 = undefined;
            var paths: [contents.len][:0]const u8 = undefined;
            for (&contents, &paths, 0..) |*bytes, *path, i| {
                prng.random().bytes(bytes);
                path.* = try storage.write(i, bytes);
            }
            var files: io.Files = .{ .loop = &storage.loop, .open_count_max = 3 };
            defer files.deinit();
            var reads: [200]io.Files.Read = undefined;
            for (&reads, 0..) |*read, i| {
                read.* = try storage.readOf(paths[i % paths.len], 30 * i, 700);
                files.submit(read);
            }
            storage.run();
            for (reads, 0..) |read, i| {
                const bytes = &contents[i % paths.len];
                try testing.expectEqual(.SUCCESS, read.errno);
                try testing.expectEqualSlices(u8, bytes[@min(30 * i, 5000)..@min(30 * i + 700, 5000)], read.buffer[0..read.done_bytes]);
            }
            try testing.expect(storage.simulator.open_count_peak <= 3);
        }
    }.body);
}

test "a missing file fails its reads and no others" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            var files: io.Files = .init(&storage.loop);
            defer files.deinit();
            var reads = [_]io.Files.Read{
                try storage.readOf(try storage.path(0), 0, 2),
                try storage.readOf(try storage.write(1, "ab"), 0, 2),
            };
            for (&reads) |*read| files.submit(read);
            storage.run();
            try testing.expectEqual(.NOENT, reads[0].errno);
            try testing.expectEqualStrings("ab", reads[1].buffer);
        }
    }.body);
}

test "draining cancels what has not started and leaves nothing in flight" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            var files: io.Files = .{ .loop = &storage.loop, .open_count_max = 0 };
            defer files.deinit();
            var reads: [20]io.Files.Read = undefined;
            for (&reads, 0..) |*read, i| read.* = try storage.readOf(try storage.write(i, "ab"), 0, 2);
            for (&reads) |*read| files.submit(read);
            _ = storage.loop.poll(.now);
            storage.loop.drain();
            try testing.expectEqual(.CANCELED, reads[reads.len - 1].errno);
        }
    }.body);
}

test "a reader takes the room of another's idle files, which then opens them again" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            const count_max = io.descriptors.heldCount() + 4;
            var readers: [2]io.Files = @splat(.{ .loop = &storage.loop, .open_count_max = count_max });
            defer for (&readers) |*files| files.deinit();
            var paths: [4][:0]const u8 = undefined;
            for (&paths, 0..) |*path, i| path.* = try storage.write(i, "ab");
            for (0..3) |turn| {
                const files = &readers[turn % 2];
                for (paths) |path| {
                    var read = try storage.readOf(path, 0, 2);
                    files.submit(&read);
                    storage.run();
                    try testing.expectEqualStrings("ab", read.buffer[0..read.done_bytes]);
                }
                try testing.expectEqual(count_max, io.descriptors.heldCount());
                for (files.slots.values()) |slot| try testing.expect(!slot.idle.?.is_closed.load(.monotonic));
            }
        }
    }.body);
}

test "a file that another machine has replaced is opened again" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            if (storage.loop.simulator == null) return;
            var files: io.Files = .init(&storage.loop);
            defer files.deinit();
            const path = try storage.path(0);
            for ([_][]const u8{ "old", "new" }) |bytes| {
                storage.simulator.removeElsewhere(path);
                try storage.simulator.put(path, &.{bytes});
                var reads: [9]io.Files.Read = undefined;
                for (&reads) |*read| {
                    read.* = try storage.readOf(path, 0, 3);
                    files.submit(read);
                }
                storage.run();
                for (reads) |read| try testing.expectEqualStrings(bytes, read.buffer[0..read.done_bytes]);
            }
        }
    }.body);
}

test "a read that pins pages is kept away from the caller's heap" {
    try Storage.forEach(struct {
        fn body(storage: *Storage) !void {
            if (storage.loop.simulator == null) return;
            var files: io.Files = .init(&storage.loop);
            defer files.deinit();
            files.caching = .bypass_if_cold_and_remote;
            var read = try storage.readOf(try storage.write(0, "abc"), 0, 3);
            var target: [3]u8 = undefined;
            var vectors = [_]io.Request.Vector{.{ .base = &target, .len = target.len }};
            read.vectors = &vectors;
            files.submit(&read);
            while (storage.loop.pending_count > 0) : (_ = storage.loop.poll(.now)) try testing.expect(!storage.simulator.isUsing(read.buffer));
            try testing.expectEqual(0, read.vectors.len);
            try testing.expectEqualStrings("abc", read.buffer);
        }
    }.body);
}
