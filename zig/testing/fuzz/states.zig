//! Saved states of the inflater. A sound one must go on as the stream does, and a damaged one must end.

const std = @import("std");
const archive = @import("archive");
const Case = @import("../Case.zig");
const containers = @import("containers.zig");
const mutate = @import("mutate.zig");

const window_bytes = archive.Inflater.window_bytes;

pub fn run(case: *Case) !bool {
    const plain = try case.arena.alloc(u8, 2 + case.below(case.pick(usize, &.{ 40, 40, 600, 600, 600, 5000, 5000, 50_000 })));
    case.random.bytes(plain);
    // Few letters give matches, and many give stored blocks.
    const mask = case.pick(u8, &.{ 0, 1, 3, 15, 255 });
    for (plain[0..if (case.oneIn(2)) plain.len else case.below(plain.len)]) |*byte| byte.* &= mask;
    const offset = 1 + case.below(plain.len - 1);

    var input: std.Io.Reader = .fixed(try containers.gzipped(case, plain));
    var inflater: archive.Inflater = .init(&input, .gzip);
    var out: std.Io.Writer = .fixed(try case.arena.alloc(u8, window_bytes + plain.len + 1000));
    try inflater.fill(&out, offset);
    var saved: std.ArrayList(u8) = .empty;
    try inflater.save(case.arena, &saved);
    const rest = input.buffered();
    var recorder: archive.Recorder = .{};
    recorder.begin(out.buffered());
    while (!recorder.isComplete() and out.end < plain.len) {
        if (inflater.hasEnded()) inflater.beginMember();
        try recorder.step(&inflater, &out, 1 + case.below(1000));
    }
    try recorder.finish(case.arena, &saved);
    const is_right = enter(saved.items, rest, out.buffer, plain[offset..]);
    Case.expect(is_right, "the stream differs when it is entered at byte {d}", .{offset});

    var state = saved.items;
    for (0..mutate.rounds(case)) |_| {
        if (case.oneIn(2)) mutate.inPlace(case, state[0..@min(8, state.len)]) else state = try mutate.bytes(case, state);
    }
    return enter(state, if (case.oneIn(3)) try mutate.bytes(case, rest) else rest, out.buffer, plain[offset..]);
}

fn enter(state: []const u8, rest: []const u8, buffer: []u8, due: []const u8) bool {
    @memset(buffer, 0xaa);
    return std.mem.eql(u8, due, archive.inflate(rest, state, buffer[0 .. window_bytes + due.len]) catch return false);
}
