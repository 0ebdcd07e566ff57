//! Walks a log and gives its runs: adjacent members of one key, ended where a field repeats.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Log = @import("Log.zig");
const Members = @import("Members.zig");
const Row = @import("Row.zig");
const Runs = @This();

members: Members,
/// The run that `next` gave last.
run: Row,
/// Whether `run` has the key of the run before it.
repeats: bool = false,
/// The first member of the next run, or null after the last run. It lies in `members`.
ahead: ?*const Members.Named = null,
/// Whether that has the key of `run`.
will_repeat: bool = false,
started: bool = false,

pub fn init(gpa: Allocator, log: *const Log) Allocator.Error!Runs {
    return .{ .members = try .init(gpa, log), .run = .init(gpa) };
}

pub fn deinit(runs: *Runs) void {
    runs.run.deinit(runs.members.gpa);
    runs.members.deinit();
}

/// The run holds until the next call. From the first call on, it must not move.
pub fn next(runs: *Runs) Row.Error!?*const Row {
    const gpa = runs.members.gpa;
    const run = &runs.run;
    if (!runs.started) try runs.advance();
    const first = runs.ahead orelse return null;
    runs.repeats = runs.will_repeat;
    runs.started = true;

    try run.reset(gpa, first.parts.key, runs.members.archive_index);
    try run.add(gpa, first.parts.field, &first.member);
    try runs.advance();
    while (runs.ahead) |named| : (try runs.advance()) {
        runs.will_repeat = run.belongs(named.parts.key, runs.members.archive_index);
        if (!runs.will_repeat or run.has(named.parts.field)) break;
        try run.add(gpa, named.parts.field, &named.member);
    }
    return run;
}

fn advance(runs: *Runs) Allocator.Error!void {
    runs.ahead = try runs.members.next();
}
