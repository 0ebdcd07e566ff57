//! What a member's name says: its key and field, or why it belongs to no row.

const std = @import("std");

pub const Parts = struct { key: []const u8, field: []const u8 };

pub const Meaning = union(enum) {
    sample: Parts,
    /// No dot in the last component, or nothing before it; by the folder rule, no folder.
    no_field,
    /// Left by macOS beside the real files.
    litter,
    /// WebDataset's own `__name__` entries, and fields that would replace a sample's key or URL.
    reserved,
};

/// Where a name's key ends. One byte lies between it and the field. Indexes store the numbers.
pub const Rule = enum(u8) {
    /// Of the last path component, as in WebDataset.
    @"first-dot",
    @"last-dot",
    /// At the last slash.
    folder,
};

pub fn parse(name: []const u8, rule: Rule) Meaning {
    var base_offset = name.len;
    var dot_offset = name.len;
    while (base_offset > 0 and name[base_offset - 1] != '/') : (base_offset -= 1) {
        if (name[base_offset - 1] == '.' and (rule == .@"first-dot" or dot_offset == name.len)) dot_offset = base_offset - 1;
    }
    const folder = name[0..base_offset];
    const base = name[base_offset..];
    if (isLitter(folder, base)) return .litter;
    if (std.mem.startsWith(u8, name, "__")) {
        const top = std.mem.sliceTo(name, '/');
        if (top.len >= 4 and std.mem.endsWith(u8, top, "__")) return .reserved;
    }

    if (rule == .folder) {
        if (base.len == 0 or std.mem.trimStart(u8, folder, "./").len == 0) return .no_field;
        dot_offset = base_offset - 1;
    } else if (dot_offset == name.len) {
        return .no_field;
    } else if (dot_offset == base_offset) {
        // WebDataset reads `a/.jpg` as key `a/`, but only if the folder's own name has no dot.
        if (folder.len == 0) return .no_field;
        const parent = std.fs.path.basenamePosix(folder);
        if (std.mem.findScalar(u8, parent, '.') != null) return .no_field;
    }
    const field = name[dot_offset + 1 ..];
    if (std.mem.startsWith(u8, field, "__")) for ([_][]const u8{ "__key__", "__url__", "__source__" }) |taken| {
        if (std.ascii.eqlIgnoreCase(field, taken)) return .reserved;
    };
    return .{ .sample = .{ .key = name[0..dot_offset], .field = field } };
}

/// The key and field of a name that belongs to a row.
pub fn split(name: []const u8, rule: Rule) ?Parts {
    return switch (parse(name, rule)) {
        .sample => |parts| parts,
        else => null,
    };
}

fn isLitter(folder: []const u8, base: []const u8) bool {
    if (base.len > 1 and base[0] == '.' and (base[1] == '_' or std.mem.eql(u8, base, ".DS_Store"))) return true;
    const resources = "__MACOSX/";
    return folder.len >= resources.len and (std.mem.startsWith(u8, folder, resources) or std.mem.find(u8, folder, "/" ++ resources) != null);
}

/// Formats a name for a message, with `{f}`. Whatever could steer a terminal is escaped.
pub fn printable(name: []const u8) std.fmt.Alt([]const u8, writePrintable) {
    return .{ .data = name };
}

fn writePrintable(name: []const u8, writer: *std.Io.Writer) std.Io.Writer.Error!void {
    var rest = name;
    while (rest.len > 0) {
        const length = printableLength(rest);
        if (length == 0) try writer.print("\\x{x:0>2}", .{rest[0]}) else try writer.writeAll(rest[0..length]);
        rest = rest[@max(length, 1)..];
    }
}

/// The length of the first character, or 0 if it is malformed, a control or a change of direction.
fn printableLength(text: []const u8) usize {
    const length = std.unicode.utf8ByteSequenceLength(text[0]) catch return 0;
    if (length > text.len) return 0;
    var characters = (std.unicode.Utf8View.init(text[0..length]) catch return 0).iterator();
    return switch (characters.nextCodepoint().?) {
        0...0x1f, 0x7f...0x9f, 0x2028...0x202e, 0x2066...0x2069 => 0,
        else => length,
    };
}

test "a name splits at the first dot of its last component" {
    const parts = split("./a.d/b.seg.png", .@"first-dot").?;
    try std.testing.expectEqualStrings("./a.d/b", parts.key);
    try std.testing.expectEqualStrings("seg.png", parts.field);
    try std.testing.expectEqualStrings("a/", split("a/.jpg", .@"first-dot").?.key);
}

test "the other rules split at the last dot, and at the last slash" {
    try std.testing.expectEqualDeep(Parts{ .key = "a.d/b.seg", .field = "png" }, split("a.d/b.seg.png", .@"last-dot").?);
    try std.testing.expectEqualDeep(Parts{ .key = "./a.d", .field = "b.seg.png" }, split("./a.d/b.seg.png", .folder).?);
    try std.testing.expectEqualDeep(Parts{ .key = "a/b", .field = "README" }, split("a/b/README", .folder).?);
    for ([_][]const u8{ "a.png", "./a.png", "/a.png", "a/" }) |name| try std.testing.expect(parse(name, .folder) == .no_field);
    try std.testing.expect(parse("a.d/README", .@"last-dot") == .no_field);
}

test "names that belong to no row say why" {
    for ([_][]const u8{ "README", "a.d/README", ".gitignore", "./.gitignore", "" }) |name| {
        try std.testing.expect(parse(name, .@"first-dot") == .no_field);
    }
    for ([_][]const u8{ "._a.jpg", "d/._a.jpg", "d/.DS_Store", "__MACOSX/a.jpg", "./__MACOSX/d/a.jpg" }) |name| {
        try std.testing.expect(parse(name, .@"first-dot") == .litter);
    }
    for ([_][]const u8{ "__meta__/a.json", "__a.b__", "a.__KEY__" }) |name| {
        try std.testing.expect(parse(name, .@"first-dot") == .reserved);
    }
}

test "a printed name cannot steer a terminal" {
    try std.testing.expectFmt("é\\x1b[2J\\xff\\xc2\\x9b", "{f}", .{printable("é\x1b[2J\xff\u{9b}")});
}
