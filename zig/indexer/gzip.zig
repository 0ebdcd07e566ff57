//! Follows the chain of headers through a gzipped tar, in one pass that also takes all checksums.

const std = @import("std");
const archive = @import("archive");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Inflow = @import("Inflow.zig");
const Reading = @import("Reading.zig");
const Summary = @import("Summary.zig");
const Unpacked = @import("Unpacked.zig");
const damage = @import("damage.zig");
const metadata = @import("metadata.zig");

pub fn scan(reading: *Reading, file: *const Reading.File, extractor: *metadata.Extractor, found: *Unpacked) Reading.Error!void {
    const gpa = reading.context.gpa;
    const inflow = try gpa.create(Inflow);
    defer gpa.destroy(inflow);
    defer inflow.deinit();
    try inflow.init(reading, file, found);
    if (damage.NotATar.detect(try inflow.peek(tar.block_bytes)) != null) {
        return reading.fail(file, 0, "this is gzip data, but what it holds is not a tar; check the path, or make shards with `ultar-dataloader pack`", .{});
    }
    var reported_bytes: u64 = 0;
    while ((try inflow.peek(tar.block_bytes)).len > 0) {
        if (try addMember(inflow, extractor)) |fault| {
            found.ending = try endingAt(inflow, fault);
            break;
        }
        try inflow.offerEntrance();
        if (inflow.position() - reported_bytes < 1 << 20) continue;
        _ = reading.context.progress.covered_bytes.fetchAdd(inflow.position() - reported_bytes, .monotonic);
        reported_bytes = inflow.position();
    }
    found.bytes = inflow.total_bytes;
    try inflow.finish();
}

/// Only the checksum at its end shows whether the stream has been damaged, and with it any member before.
fn endingAt(inflow: *Inflow, fault: damage.Damage) Reading.Error!damage.Ending {
    while (true) inflow.toss(switch ((try inflow.peek(Inflow.step_bytes_max)).len) {
        0 => break,
        else => |count| count,
    });
    return .after(&inflow.found.log, fault, inflow.total_bytes);
}

fn addMember(inflow: *Inflow, extractor: *metadata.Extractor) Reading.Error!?damage.Damage {
    const reading = inflow.input.reading;
    const gpa = reading.context.gpa;
    const log = &inflow.found.log;
    const offset = log.end_offset;
    var name_buffer: tar.header.NameBuffer = undefined;
    var count: usize = tar.block_bytes;
    var member = while (true) {
        const bytes = try inflow.peek(count);
        if (bytes.len < count) return .{ .member_offset = offset, .offset = offset + bytes.len, .cause = .cut_headers, .name = "" };
        switch (tar.scanner.scan(bytes, &name_buffer)) {
            .need => |needed| count = needed,
            .flawed => |flawed| return .{ .member_offset = offset, .offset = offset + flawed.offset, .cause = .{ .flaw = flawed.flaw }, .name = "" },
            .member => |member| break member,
        }
    };
    if (member.kind != .zeros and log.endsInLoneZeroBlock()) return .ofLostHeader(offset);
    if (member.size > archive.member_bytes_max) return reading.fail(inflow.input.file, inflow.position(), "'{f}' unpacks to {d} bytes, over the " ++
        "limit of {d} GiB for a packed member; decompress the shard with `gzip -d`", .{ tar.printable(member.name), member.size, archive.member_bytes_max >> 30 });
    if (log.trailing_zero_bytes > 16 * Summary.zeros_bytes_max) {
        return reading.fail(inflow.input.file, inflow.position(), "it unpacks to over {d} bytes of zeros between members; write the shard again", .{log.trailing_zero_bytes});
    }

    // The names lie among the bytes, which move as more are inflated.
    const names = &inflow.found.name;
    try names.resize(gpa, member.name.len + member.link_target.len);
    @memcpy(names.items[0..member.name.len], member.name);
    @memcpy(names.items[member.name.len..], member.link_target);
    member.link_target = names.items[member.name.len..];
    member.name = names.items[0..member.name.len];
    var entry: tar.Log.Entry = .{ .member = member, .check = tar.scanner.check(try inflow.peek(member.header_bytes)) };
    inflow.toss(member.header_bytes);
    entry.start_check = tar.scanner.check(try inflow.peek(if (member.kind == .file) @min(member.size, tar.block_bytes) else 0));
    if (extractor.ruleFor(&member, offset)) |rule| {
        entry.metadata = try extractor.extract(gpa, rule, if (member.size <= utix.Rules.json_bytes_max) try inflow.peek(member.size) else null);
    }
    var checksum: u32 = 0;
    var done_bytes: u64 = 0;
    const padded_bytes = tar.header.padded(member.size);
    while (done_bytes < padded_bytes) {
        const piece = try inflow.peek(@min(Inflow.step_bytes_max, padded_bytes - done_bytes));
        if (piece.len == 0) return .{ .member_offset = offset, .offset = inflow.total_bytes, .cause = .{ .cut_payload = member.size }, .name = member.name };
        checksum = io.crc32.of(piece[0..@min(piece.len, member.size -| done_bytes)], checksum);
        inflow.toss(piece.len);
        done_bytes += piece.len;
    }
    try log.append(gpa, entry);
    if (member.kind == .file) try log.checksums.append(gpa, checksum);
    return null;
}
