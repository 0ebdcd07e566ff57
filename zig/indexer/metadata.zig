//! Takes the values that meta rules ask for out of a member, and carries them to its row.
//!
//! A member's outcome travels in its log entry, valid or not, so that a scan which turns out to
//! have followed a false header leaves no trace.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");

pub const Status = enum(u8) { valid, invalid, too_deep, too_large };

/// A status, then for each column the value, or nothing but this byte if it was not asked for.
const unasked = 0xc1;

pub const Extractor = struct {
    rules: utix.Rules,
    key_rule: tar.name.Rule = .@"first-dot",
    /// The offsets of members that hard links give another field. All rules apply to them.
    link_targets: std.AutoHashMapUnmanaged(u64, void) = .empty,
    unpacked: std.ArrayList(u8) = .empty,
    document: std.ArrayList(u8) = .empty,
    values: std.ArrayList(u8) = .empty,

    pub fn deinit(extractor: *Extractor, gpa: Allocator) void {
        extractor.link_targets.deinit(gpa);
        extractor.unpacked.deinit(gpa);
        extractor.document.deinit(gpa);
        extractor.values.deinit(gpa);
    }

    /// The rule for the member at `offset`, if its payload is wanted.
    pub fn ruleFor(extractor: *const Extractor, member: *const tar.scanner.Member, offset: u64) ?utix.Rules.Rule {
        if (extractor.rules.rules.len == 0 or member.kind != .file) return null;
        if (extractor.link_targets.contains(offset)) return .{ .field = "", .queries = extractor.rules.queries, .column_index = 0 };
        return (extractor.rules.find((tar.name.split(member.name, extractor.key_rule) orelse return null).field) orelse return null).*;
    }

    /// `payload` is null if it is over the limit. The result holds until the next call.
    pub fn extract(extractor: *Extractor, gpa: Allocator, rule: utix.Rules.Rule, payload: ?[]const u8) Allocator.Error![]const u8 {
        extractor.document.items.len = 0;
        extractor.values.items.len = 0;
        const status = if (payload) |bytes| try extractor.parse(gpa, bytes) else .too_large;
        try extractor.values.append(gpa, @backingInt(status));
        if (status != .valid) return extractor.values.items;
        try extractor.values.appendNTimes(gpa, unasked, rule.column_index);
        for (rule.queries) |query| try extractor.values.appendSlice(gpa, utix.Rules.select(extractor.document.items, query));
        return extractor.values.items;
    }

    /// Fills `document` from JSON, which may be gzipped.
    fn parse(extractor: *Extractor, gpa: Allocator, payload: []const u8) Allocator.Error!Status {
        const is_gzip = std.mem.startsWith(u8, payload, "\x1f\x8b");
        if (is_gzip) gunzip(gpa, payload, &extractor.unpacked) catch |err| return switch (err) {
            error.ReadFailed => .invalid,
            error.StreamTooLong => .too_large,
            error.OutOfMemory => error.OutOfMemory,
        };
        utix.json.toMsgpack(.{ .gpa = gpa, .out = &extractor.document }, if (is_gzip) extractor.unpacked.items else payload) catch |err| return switch (err) {
            error.Invalid => .invalid,
            error.TooDeep => .too_deep,
            error.OutOfMemory => error.OutOfMemory,
        };
        return .valid;
    }
};

fn gunzip(gpa: Allocator, bytes: []const u8, out: *std.ArrayList(u8)) std.Io.Reader.LimitedAllocError!void {
    var input: std.Io.Reader = .fixed(bytes);
    var window: [std.compress.flate.max_window_len]u8 = undefined;
    var stream: std.compress.flate.Decompress = .init(&input, .gzip, &window);
    out.items.len = 0;
    try stream.reader.appendRemaining(gpa, out, .limited(utix.Rules.json_bytes_max));
    if (stream.state != .end or stream.container_metadata.gzip.crc != io.crc32.of(out.items, 0)) return error.ReadFailed;
}

/// Sets the columns of `rule` in `values` from what `extract` gave. Null if that does not cover
/// them, as for a hard link to a member of another field.
pub fn spread(extracted: []const u8, rule: *const utix.Rules.Rule, values: [][]const u8) ?Status {
    if (extracted.len == 0) return null;
    const status: Status = @fromBackingInt(@intCast(extracted[0]));
    if (status != .valid) return status;
    var decoder: utix.msgpack.Decoder = .{ .rest = extracted[1..] };
    for (0..rule.column_index + rule.queries.len) |column_index| {
        const value = decoder.whole() catch null;
        if (column_index >= rule.column_index) values[column_index] = value orelse return null;
    }
    return .valid;
}

comptime {
    // `spread` relies on the decoder refusing the marker after it has stepped over it.
    var decoder: utix.msgpack.Decoder = .{ .rest = &.{unasked} };
    std.debug.assert(std.meta.isError(decoder.next()) and decoder.rest.len == 0);
}
