//! The command line of `ultar-index`.

const std = @import("std");
const Allocator = std.mem.Allocator;
const indexer = @import("indexer");
const io = @import("io");
const tar = @import("tar");
const path_list = @import("path_list.zig");

pub const usage =
    \\Usage: ultar-index [OPTION]... PATH...
    \\
    \\Writes an index, SHARD.tar.utix, for each tar shard whose index is not current.
    \\A PATH is a shard, a folder (searched in full) or a pattern, such as
    \\'train-{000..127}.tar' or 'train-*.tar'. Shards are only read.
    \\
    \\Input
    \\  -f, --file FILE        one more shard
    \\  --files-from FILE      paths, one a line; - is standard input
    \\  --part I/N             only every Nth shard, for job arrays; I runs from 0 to N-1
    \\                         or from 1 to N
    \\Index
    \\  --out-dir DIR          write under DIR, mirroring the input's folders
    \\  --force                also index shards whose index is current
    \\  --fmt FORMAT           msgpack (default), or the older rows or jsonl
    \\  --key-rule RULE        where a name's key ends: first-dot (default), last-dot,
    \\                         or folder for a row of each folder
    \\  --group key|adjacent   key (default) groups a key's members wherever they lie;
    \\                         adjacent gives WebDataset's rows
    \\  --meta-rule RULE       store values of JSON members as metadata, for example
    \\                         '.json:.label;.size[0]'; once for each field
    \\  --salvage              index the whole rows that a damaged or incomplete shard has
    \\  --checksums            read every payload and store its checksum, which reads
    \\                         then verify
    \\  --reset                forget the five options above; without it, an index keeps
    \\                         those that it was made with, unless they are given
    \\  --keys                 also build or update the key index, for lookups by key
    \\Reading
    \\  --io BACKEND           auto (default), uring or threads
    \\  --queue-depth N        reads in flight on each core (default 64)
    \\Output
    \\  --json                 print one object a line for each shard
    \\  -q, --quiet            print only errors and warnings
    \\  --version              print the version
    \\  -h, --help             print this text
    \\
    \\For URLs, use `ultar-dataloader index`.
    \\
    \\Exit status: 0 if every shard has a current index, 1 if some failed and the
    \\others are indexed, 2 for wrong usage.
    \\
;

pub const Command = union(enum) {
    help,
    version,
    index: Index,

    pub const Index = struct { options: indexer.Options = .{}, json: bool = false, quiet: bool = false };
};

pub const Error = Allocator.Error || error{Invalid};

const Flag = enum {
    file,
    @"files-from",
    part,
    @"out-dir",
    force,
    fmt,
    @"key-rule",
    group,
    @"meta-rule",
    salvage,
    checksums,
    reset,
    keys,
    io,
    @"queue-depth",
    json,
    quiet,
    version,
    help,
};

const short_flags: std.StaticStringMap(Flag) = .initComptime(.{ .{ "-f", .file }, .{ "-q", .quiet }, .{ "-h", .help } });

/// The result lives in `arena` and `words`. On `error.Invalid`, `problem` says what is wrong.
pub fn parse(arena: Allocator, words: []const [:0]const u8, problem: *[]const u8) Error!Command {
    var parser: Parser = .{ .arena = arena, .words = words, .problem = problem };
    var command: Command.Index = .{};
    const options = &command.options;
    var inputs: std.ArrayList([]const u8) = .empty;
    var meta_rules: std.ArrayList([]const u8) = .empty;
    var has_list = false;
    var resets = false;
    while (try parser.nextFlag(&inputs)) |flag| switch (flag) {
        .help => return .help,
        .version => return .version,
        .file => try inputs.append(arena, try parser.value()),
        .@"files-from" => {
            has_list = true;
            try path_list.read(arena, try parser.value(), &inputs, problem);
        },
        .part => options.part = try parser.part(),
        .@"out-dir" => options.out_dir = try parser.value(),
        .force => options.mode = .force,
        .fmt => options.format = try parser.choice(@TypeOf(options.format)),
        .@"key-rule" => options.key_rule = try parser.choice(tar.name.Rule),
        .group => options.grouping = try parser.choice(tar.rows.Grouping),
        .@"meta-rule" => try meta_rules.append(arena, try parser.value()),
        .salvage => options.salvage = true,
        .checksums => options.checksums = true,
        .reset => resets = true,
        .keys => options.keys = true,
        .io => options.backend = try parser.choice(io.Loop.Backend),
        .@"queue-depth" => options.queue_depth = try parser.depth(),
        .json => command.json = true,
        .quiet => command.quiet = true,
    };
    if (inputs.items.len == 0) return parser.refuse("{s}", .{if (has_list) "the list of files is empty" else "no shard, folder or pattern is given"});
    options.inputs = inputs.items;
    if (resets or meta_rules.items.len > 0) options.meta_rules = meta_rules.items;
    if (resets) {
        options.key_rule = options.key_rule orelse .@"first-dot";
        options.grouping = options.grouping orelse .key;
        options.salvage = options.salvage orelse false;
        options.checksums = options.checksums orelse false;
    }
    return .{ .index = command };
}

const Parser = struct {
    arena: Allocator,
    words: []const [:0]const u8,
    problem: *[]const u8,
    /// The latest flag as it was typed, and what followed its `=`.
    spelling: []const u8 = "",
    attached: ?[:0]const u8 = null,

    /// Words that are not flags go to `inputs`.
    fn nextFlag(parser: *Parser, inputs: *std.ArrayList([]const u8)) Error!?Flag {
        if (parser.attached != null) return parser.refuse("{s} takes no value", .{parser.spelling});
        var has_flags = true;
        while (parser.nextWord()) |word| {
            if (has_flags and std.mem.eql(u8, word, "--")) {
                has_flags = false;
            } else if (has_flags and word.len > 1 and word[0] == '-') {
                parser.spelling = std.mem.sliceTo(word, '=');
                if (parser.spelling.len < word.len) parser.attached = word[parser.spelling.len + 1 ..];
                const long = std.mem.cutPrefix(u8, parser.spelling, "--") orelse "";
                return short_flags.get(parser.spelling) orelse std.meta.stringToEnum(Flag, long) orelse
                    parser.refuse("there is no option {f}", .{tar.printable(parser.spelling)});
            } else try inputs.append(parser.arena, word);
        }
        return null;
    }

    fn nextWord(parser: *Parser) ?[:0]const u8 {
        if (parser.words.len == 0) return null;
        defer parser.words = parser.words[1..];
        return parser.words[0];
    }

    fn value(parser: *Parser) Error![:0]const u8 {
        defer parser.attached = null;
        const word = parser.attached orelse parser.nextWord() orelse "";
        // A flag in the place of a value mostly means that a shell variable was empty.
        const is_missing = word.len == 0 or (parser.attached == null and std.mem.startsWith(u8, word, "--"));
        return if (is_missing) parser.refuse("{s} needs a value", .{parser.spelling}) else word;
    }

    fn choice(parser: *Parser, comptime Choice: type) Error!Choice {
        const word = try parser.value();
        return std.meta.stringToEnum(Choice, word) orelse parser.refuse("{s} is one of {s}, not '{f}'", .{
            parser.spelling,
            try std.mem.join(parser.arena, ", ", @typeInfo(Choice).@"enum".field_names),
            tar.printable(word),
        });
    }

    fn depth(parser: *Parser) Error!u32 {
        const number = std.fmt.parseUnsigned(u32, try parser.value(), 10) catch 0;
        if (number >= 1 and number <= io.Loop.depth_max) return number;
        return parser.refuse("--queue-depth is a number from 1 to {d}", .{io.Loop.depth_max});
    }

    fn part(parser: *Parser) Error!indexer.Options.Part {
        const index, const count = std.mem.cutScalar(u8, try parser.value(), '/') orelse .{ "", "" };
        return indexer.Options.Part.init(
            std.fmt.parseUnsigned(u32, index, 10) catch std.math.maxInt(u32),
            std.fmt.parseUnsigned(u32, count, 10) catch 0,
        ) orelse parser.refuse("--part is I/N, such as 3/16, where I is at most N", .{});
    }

    fn refuse(parser: *Parser, comptime format: []const u8, args: anytype) Error {
        parser.problem.* = try parser.arena.print(format, args);
        return error.Invalid;
    }
};
