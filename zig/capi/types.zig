//! The types that all parts of ultar.h share.

const std = @import("std");
const catalog = @import("catalog");
const io = @import("io");
const utix = @import("utix");

/// Python's own allocations come from the same heap, and it is safe across a fork.
pub const gpa = std.heap.c_allocator;

pub const Status = enum(c_int) {
    ok = 0,
    end = 1,
    timeout = 2,
    out_of_memory = 3,
    invalid = 4,
    unavailable = 5,
    damaged_shard = 6,
    damaged_index = 7,
    stale_index = 8,
    stopped = 9,

    pub fn of(err: error{ OutOfMemory, Invalid, Unavailable, Timeout, Stopped }) Status {
        return switch (err) {
            error.OutOfMemory => .out_of_memory,
            error.Invalid => .invalid,
            error.Unavailable => .unavailable,
            error.Timeout => .timeout,
            error.Stopped => .stopped,
        };
    }

    pub fn ofFailure(failure: catalog.Failure) Status {
        return switch (failure.kind) {
            inline else => |kind| @field(Status, @tagName(kind)),
        };
    }

    /// `problem` lives until the reader's next failure.
    pub fn ofReader(reader: *const catalog.Reader, err: catalog.Reader.Error, problem: *Text) Status {
        problem.* = .of(reader.failure.text);
        return if (err == error.Failed) .ofFailure(reader.failure) else .out_of_memory;
    }
};

pub const Text = extern struct {
    data: ?[*]const u8,
    size: usize,

    pub fn of(bytes: []const u8) Text {
        return .{ .data = bytes.ptr, .size = bytes.len };
    }

    pub fn slice(text: Text) []const u8 {
        return (text.data orelse return "")[0..text.size];
    }
};

pub const Shards = extern struct {
    count: usize,
    paths: Text,
    index_paths: Text,
    facts: [*]const utix.Manifest.Facts,
    outcomes: ?[*]const u8,
    base: Text,
};

/// The items of a list, which point into it. The caller frees the slice.
pub fn items(allocator: std.mem.Allocator, list: []const u8) error{OutOfMemory}![]const []const u8 {
    const all = try allocator.alloc([]const u8, std.mem.countScalar(u8, list, 0));
    var each = std.mem.splitScalar(u8, list, 0);
    for (all) |*item| item.* = each.next().?;
    return all;
}

pub fn listOf(allocator: std.mem.Allocator, texts: []const []const u8) error{OutOfMemory}!Text {
    var list: std.ArrayList(u8) = .empty;
    errdefer list.deinit(allocator);
    for (texts) |text| try list.print(allocator, "{s}\x00", .{text});
    return .of(try list.toOwnedSlice(allocator));
}

/// `problem` is static.
pub fn newLoop(backend: Text, problem: *Text) !io.Loop {
    const options: io.Loop.Options = .{ .backend = try choose(io.Loop.Backend, "io", backend, problem) };
    var reason: []const u8 = "";
    defer problem.* = .of(reason);
    return io.Loop.init(gpa, options, &reason);
}

/// The value of `Choice` that `text` names. `problem` is static.
pub fn choose(comptime Choice: type, comptime name: []const u8, text: Text, problem: *Text) error{Invalid}!Choice {
    const message = comptime message: {
        var joined: []const u8 = name ++ " must be one of";
        for (@typeInfo(Choice).@"enum".field_names, 0..) |choice, i| joined = joined ++ (if (i == 0) " '" else ", '") ++ choice ++ "'";
        break :message joined;
    };
    return std.meta.stringToEnum(Choice, text.slice()) orelse {
        problem.* = .of(message);
        return error.Invalid;
    };
}
