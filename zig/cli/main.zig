//! `ultar-index`: runs the indexer, and turns its reports into output and an exit status.

const std = @import("std");
const indexer = @import("indexer");
const io = @import("io");
const tar = @import("tar");
const Console = @import("cli").Console;
const arguments = @import("cli").arguments;

pub const std_options: std.Options = .{ .signal_stack_size = null };

const Status = enum(u8) { success = 0, failure = 1, usage = 2 };

var caught_signal: std.atomic.Value(u32) = .init(0);

pub fn main(init: std.process.Init.Minimal) u8 {
    // malloc is this with a header, which would double every block whose size is a power of two.
    const gpa = std.heap.smp_allocator;
    var arena: std.heap.ArenaAllocator = .init(gpa);
    defer arena.deinit();
    const status = execute(gpa, arena.allocator(), init.args) catch complain(.failure, "out of memory");
    // Dying of the signal, now that no temporary file is left, stops a shell loop as well.
    const signal = caught_signal.load(.monotonic);
    if (signal != 0) std.posix.raise(@fromBackingInt(@intCast(signal))) catch {};
    return @backingInt(status);
}

fn execute(gpa: std.mem.Allocator, arena: std.mem.Allocator, args: std.process.Args) !Status {
    var problem: []const u8 = "";
    const words = try args.toSlice(arena);
    const command = arguments.parse(arena, words[@min(1, words.len)..], &problem) catch |err| {
        return if (err == error.Invalid) complain(.usage, problem) else err;
    };
    const text = switch (command) {
        .index => |wanted| return index(gpa, wanted),
        .help => arguments.usage,
        .version => "ultar-index " ++ @import("build_options").version ++ "\n",
    };
    return if (io.blocking.writeAll(1, text) == .SUCCESS) .success else .failure;
}

fn index(gpa: std.mem.Allocator, command: arguments.Command.Index) !Status {
    var console: Console = .init(gpa, .{ .json = command.json, .quiet = command.quiet });
    defer console.deinit();
    var run: indexer.Run = .init(gpa, command.options);
    defer run.deinit();
    run.start() catch |err| return complain(if (err == error.Invalid) .usage else .failure, run.problem);
    handleSignals();
    for (run.found.warnings.items) |message| try console.warn(message);

    while (caught_signal.load(.monotonic) == 0) {
        try console.drawBar(&run);
        const shard = run.next(.after(Console.redraw_ms)) catch continue orelse {
            const failure = run.finish(.after(Console.redraw_ms)) catch continue;
            return if (try console.conclude(failure)) .success else .failure;
        };
        try console.report(shard);
        shard.report.clearText(gpa);
    }
    return .failure;
}

fn complain(status: Status, problem: []const u8) Status {
    var buffer: [8192]u8 = undefined;
    var writer: std.Io.Writer = .fixed(&buffer);
    writer.print("error: {f}\n{s}", .{ tar.printable(problem), if (status == .usage) "See ultar-index --help.\n" else "" }) catch {};
    _ = io.blocking.writeAll(2, writer.buffered());
    return status;
}

/// The first signal ends the run in good order; a second has its usual effect.
fn handleSignals() void {
    const posix = std.posix;
    const once: posix.Sigaction = .{ .handler = .{ .handler = onSignal }, .mask = posix.sigemptyset(), .flags = posix.SA.RESETHAND };
    const ignore: posix.Sigaction = .{ .handler = .{ .handler = posix.SIG.IGN }, .mask = posix.sigemptyset(), .flags = 0 };
    for ([_]posix.SIG{ .INT, .TERM, .HUP }) |signal| {
        var before: posix.Sigaction = undefined;
        posix.sigaction(signal, &once, &before);
        // As under nohup.
        if (before.handler.handler == posix.SIG.IGN) posix.sigaction(signal, &ignore, null);
    }
    for ([_]posix.SIG{ .PIPE, .XFSZ }) |signal| posix.sigaction(signal, &ignore, null);
}

fn onSignal(signal: std.posix.SIG) callconv(.c) void {
    caught_signal.store(@backingInt(signal), .monotonic);
}
