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
        const space = find(rest, ' ') orelse return error.Malformed;
        const length = try decimal(rest[0..space]);
        if (length < space + 3 or length > rest.len or rest[length - 1] != '\n') return error.Malformed;
        const line = rest[space + 1 .. length - 1];
        const equals = find(line, '=') orelse return error.Malformed;
        try apply(&records, line[0..equals], line[equals + 1 ..]);
        rest = rest[length..];
    }
    if (!std.mem.allEqual(u8, rest, 0)) return error.Malformed;
    return records;
}

fn apply(records: *Records, key: []const u8, value: []const u8) error{Malformed}!void {
    // Most records are times, and are told by their first letter.
    switch (if (key.len > 0) key[0] else 0) {
        'p', 'l', 's', 'G' => {},
        else => return,
    }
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

/// The byte is a few places in, where a vectorised search is still setting up.
fn find(bytes: []const u8, wanted: u8) ?usize {
    for (bytes, 0..) |byte, i| if (byte == wanted) return i;
    return null;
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
