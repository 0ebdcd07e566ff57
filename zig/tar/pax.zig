//! The pax records that decide a member's name and extent. The others are only checked for form.

const std = @import("std");

/// An empty value withdraws a record, so it leaves the header's own field in force.
pub const Records = struct {
    path: ?[]const u8 = null,
    link_target: ?[]const u8 = null,
    size: ?u64 = null,
    sparse: bool = false,
    /// A sparse member's real name; its `path` is a placeholder.
    sparse_path: ?[]const u8 = null,
};

/// Parses lines of the form "LENGTH KEY=VALUE\n". The result points into `data`.
pub fn parse(data: []const u8) error{Malformed}!Records {
    var records: Records = .{};
    var rest = data;
    // Some writers count NUL padding into the header's size.
    while (rest.len > 0 and rest[0] != 0) {
        const space = std.mem.findScalar(u8, rest, ' ') orelse return error.Malformed;
        const length = try decimal(rest[0..space]);
        if (length < space + 3 or length > rest.len or rest[length - 1] != '\n') return error.Malformed;
        const key, const value = std.mem.cutScalar(u8, rest[space + 1 .. length - 1], '=') orelse
            return error.Malformed;
        try apply(&records, key, value);
        rest = rest[length..];
    }
    if (!std.mem.allEqual(u8, rest, 0)) return error.Malformed;
    return records;
}

fn apply(records: *Records, key: []const u8, value: []const u8) error{Malformed}!void {
    if (std.mem.eql(u8, key, "path")) {
        records.path = text(value);
    } else if (std.mem.eql(u8, key, "linkpath")) {
        records.link_target = text(value);
    } else if (std.mem.eql(u8, key, "size")) {
        records.size = if (value.len == 0) null else try decimal(value);
    } else if (std.mem.startsWith(u8, key, "GNU.sparse.")) {
        records.sparse = true;
        if (std.mem.eql(u8, key, "GNU.sparse.name")) records.sparse_path = text(value);
    }
}

fn text(value: []const u8) ?[]const u8 {
    return if (value.len == 0) null else std.mem.sliceTo(value, 0);
}

fn decimal(digits: []const u8) error{Malformed}!u64 {
    if (digits.len == 0) return error.Malformed;
    var value: u64 = 0;
    for (digits) |digit| {
        if (!std.ascii.isDigit(digit) or value > std.math.maxInt(u64) / 10 - 1) return error.Malformed;
        value = value * 10 + (digit - '0');
    }
    return value;
}
