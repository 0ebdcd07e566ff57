//! Memory for small items that are made in any order, and used up in the order of their turns.
//!
//! Those of neighbouring turns share a shelf, which is freed as a whole. That costs far less than an
//! allocation for each, and keeps the items that are due close together.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Shelves = @This();

shelves: std.Deque(Shelf) = .empty,
/// That of the first shelf. Turns wrap around.
first_turn: u32 = 0,
held_bytes: u64 = 0,

/// An item stays for this many turns after its own.
pub const shelf_turns = 2048;
pub const item_bytes_max = 1024;
pub const alignment = 4;

const Board = struct { previous: ?*Board, bytes: [8 * item_bytes_max]u8 align(alignment) };
const Shelf = struct { board: ?*Board = null, free_bytes: usize = 0 };

pub fn deinit(all: *Shelves, gpa: Allocator) void {
    while (all.shelves.len > 0) all.dropFirst(gpa);
    all.shelves.deinit(gpa);
}

/// The turn must not have passed.
pub fn take(all: *Shelves, gpa: Allocator, turn: u32, bytes: usize) Allocator.Error![]align(alignment) u8 {
    std.debug.assert(bytes <= item_bytes_max);
    const shelf_index = (turn -% all.first_turn) / shelf_turns;
    while (all.shelves.len <= shelf_index) try all.shelves.pushBack(gpa, .{});
    const shelf = all.shelves.atPtr(shelf_index);
    if (shelf.free_bytes < bytes) {
        const board: *Board = @ptrCast(@alignCast(gpa.rawAlloc(@sizeOf(Board), .of(Board), @returnAddress()) orelse return error.OutOfMemory));
        board.previous = shelf.board;
        shelf.* = .{ .board = board, .free_bytes = board.bytes.len };
        all.held_bytes += @sizeOf(Board);
    }
    shelf.free_bytes = std.mem.alignBackward(usize, shelf.free_bytes - bytes, alignment);
    return @alignCast(shelf.board.?.bytes[shelf.free_bytes..][0..bytes]);
}

/// Call it as each turn comes.
pub fn reach(all: *Shelves, gpa: Allocator, turn: u32) void {
    if (turn -% all.first_turn == 2 * shelf_turns) all.dropFirst(gpa);
}

fn dropFirst(all: *Shelves, gpa: Allocator) void {
    all.first_turn +%= shelf_turns;
    var next = (all.shelves.popFront() orelse return).board;
    while (next) |board| : (all.held_bytes -= @sizeOf(Board)) {
        next = board.previous;
        gpa.rawFree(std.mem.asBytes(board), .of(Board), @returnAddress());
    }
}

test "an item stays for a shelf's turns after its own, also where turns wrap around" {
    const gpa = std.testing.allocator;
    const start = std.math.maxInt(u32) - 3000;
    var all: Shelves = .{ .first_turn = start };
    defer all.deinit(gpa);
    var items: [4 * shelf_turns][]u8 = undefined;
    for (0..items.len) |i| {
        const place = i * 77 % items.len;
        items[place] = try all.take(gpa, start +% @as(u32, @intCast(place)), 1 + place % 90);
        @memset(items[place], @truncate(place));
    }
    for (0..items.len + shelf_turns + 1) |i| {
        all.reach(gpa, start +% @as(u32, @intCast(i)));
        if (i >= shelf_turns and i - shelf_turns < items.len) try std.testing.expect(std.mem.allEqual(u8, items[i - shelf_turns], @truncate(i - shelf_turns)));
    }
    try std.testing.expectEqual(0, all.held_bytes);
}
