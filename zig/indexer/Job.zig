//! One shard's way through a worker: look at the index it has, scan it, publish a new one.

const std = @import("std");
const archive = @import("archive");
const io = @import("io");
const tar = @import("tar");
const utix = @import("utix");
const Context = @import("Context.zig");
const Encoder = @import("Encoder.zig");
const Reading = @import("Reading.zig");
const Report = @import("Report.zig");
const Scan = @import("Scan.zig");
const Shard = @import("discovery.zig").Shard;
const Unpacked = @import("Unpacked.zig");
const damage = @import("damage.zig");
const existing = @import("existing.zig");
const gzip = @import("gzip.zig");
const metadata = @import("metadata.zig");
const pair = @import("pair.zig");
const zip = @import("zip.zig");
const Job = @This();

context: *Context,
shard: *Shard,
report: Report,
state: State = .preparing,
request: io.Request = undefined,
/// What to do when `request` completes.
step: Step = undefined,
seen: existing.Shard,
container: utix.Container = .tar,
/// Holds the options that it has recalled.
arena: std.heap.ArenaAllocator,
/// Whether the index that is there has been found wanting.
has_judged: bool = false,
/// An index in an older format, which may lack the shard's last rows.
open_ended: ?existing.OpenEnded = null,
reopen_count: u8 = 0,
file: ?io.File = null,
index_file: ?io.File = null,
/// The start of the shard, and then the start or the whole of its index.
buffer: []u8 = &.{},
extractor: metadata.Extractor,
scan: ?Scan = null,
/// The shard's absolute path, while its index is being published.
origin: ?[:0]const u8 = null,

pub const State = enum {
    preparing,
    /// These two take memory, so the worker says when they begin.
    wants_to_verify,
    wants_to_scan,
    verifying,
    scanning,
    finishing,
    done,
};

const Step = *const fn (*Job) error{OutOfMemory}!void;

const rebuild = "rebuild it with `ultar-index --force` on the shard";

/// The job must not move afterwards.
pub fn start(job: *Job, context: *Context, shard: *Shard) void {
    job.* = .{
        .context = context,
        .shard = shard,
        .seen = .{ .stat = .{ .bytes = 0, .mtime_ns = 0 }, .shape = .init(context.options, context.rules) },
        .arena = .init(context.gpa),
        .report = .{ .backend = context.loop.backend() },
        .extractor = .{ .rules = context.rules },
    };
    if (context.options.mode == .inspect) return job.submit(.{ .stat = .{ .path = shard.path } }, onShardStat);
    job.openShard();
}

/// Goes on from `wants_to_verify` or `wants_to_scan`.
pub fn proceed(job: *Job) void {
    job.run(if (job.state == .wants_to_scan) startScan else readWholeIndex);
}

/// The job must have no request in flight.
pub fn deinit(job: *Job) void {
    job.release();
    job.extractor.deinit(job.context.gpa);
    job.arena.deinit();
    if (job.origin) |path| job.context.gpa.free(path);
    job.report.clearText(job.context.gpa);
}

fn openShard(job: *Job) void {
    job.submit(.{ .open = .{ .path = job.shard.path, .caching = .bypass_if_cold } }, onShardOpened);
}

fn onShardStat(job: *Job) !void {
    if (job.request.errno != .SUCCESS) return job.failToOpen();
    job.seen.stat = job.request.operation.stat.stat;
    job.openIndex();
}

fn onShardOpened(job: *Job) !void {
    if (job.request.errno != .SUCCESS) return job.failToOpen();
    job.file = job.request.operation.open.file;
    job.seen.stat = job.file.?.stat;
    job.report.facts.bytes = job.seen.stat.bytes;
    if (job.open_ended != null) return job.readTail();
    // A remote shard whose index is current costs no request.
    if (job.file.?.remote != null and job.needsIndex()) return job.openIndex();
    try job.readHead();
}

/// To keep it, or to recall its options.
fn needsIndex(job: *const Job) bool {
    const options = job.context.options;
    return !job.has_judged and (options.mode == .update or options.mode == .refresh or options.recalls());
}

fn openIndex(job: *Job) void {
    job.submit(.{ .open = .{ .path = job.shard.index_path } }, onIndexOpened);
}

/// Reads the page that has what follows the index's last member.
fn readTail(job: *Job) !void {
    const found = job.open_ended.?;
    if (found.end_offset >= job.seen.stat.bytes) return job.keep(found.facts);
    try job.readAt(job.file.?, std.mem.alignBackward(u64, found.end_offset, io.memory.page_bytes), io.memory.page_bytes, onTailRead);
}

fn onTailRead(job: *Job) !void {
    const found = job.open_ended.?;
    if (job.request.errno != .SUCCESS) return job.failToRead(found.end_offset, job.request.errno);
    const page = job.bytesRead();
    const rest = page[@min(page.len, found.end_offset % io.memory.page_bytes)..];
    if (std.mem.allEqual(u8, rest[0..@min(rest.len, tar.block_bytes)], 0)) return job.keep(found.facts);
    // It may be a member that belongs to no row. Only a scan can tell.
    try job.readHead();
}

fn keep(job: *Job, facts: utix.Manifest.Facts) void {
    job.report.facts = facts;
    job.finish(.current);
}

fn readHead(job: *Job) !void {
    try job.read(job.file.?, tar.scanner.head_bytes, onHeadRead);
}

fn onHeadRead(job: *Job) !void {
    if (job.request.errno != .SUCCESS) return job.failToRead(0, job.request.errno);
    const head = job.bytesRead();
    job.report.bytes_read += head.len;
    job.container = containerOf(job.shard.path, head);
    if (job.container == .tar) if (damage.NotATar.detect(head)) |found| return job.fail(.damaged_shard, "{f}", .{found});
    if (job.container != .tar and job.context.options.format != .msgpack) return job.fail(.damaged_shard, "the older formats are for plain tars alone; use --fmt msgpack", .{});
    if (job.seen.stat.bytes < head.len) return job.failAsChanged();

    job.seen.first_header_check = tar.scanner.firstCheck(head);
    if (job.needsIndex()) job.openIndex() else job.askToScan();
}

/// Tokens have no magic, and may well start with zeros.
fn containerOf(path: []const u8, head: []const u8) utix.Container {
    if (head.len >= tar.block_bytes and tar.header.isValid(head[0..tar.block_bytes])) return .tar;
    if (std.mem.endsWith(u8, path, pair.suffix)) return .tokens;
    if (archive.isGzip(head)) return .gzip;
    // The last part of a split zip starts anywhere, and only its end tells what it is.
    const may_be_part = std.ascii.endsWithIgnoreCase(path, ".zip") and head.len >= tar.block_bytes and tar.sniff.format(head) == null;
    return if (may_be_part or archive.zip.isZip(head)) .zip else .tar;
}

fn onIndexOpened(job: *Job) !void {
    if (job.request.errno != .SUCCESS) return job.onIndexUnreadable();
    job.index_file = job.request.operation.open.file;
    try job.read(job.index_file.?, io.memory.page_bytes, onIndexRead);
}

fn readWholeIndex(job: *Job) !void {
    job.state = .verifying;
    try job.read(job.index_file.?, job.index_file.?.stat.bytes, onIndexRead);
}

fn onIndexUnreadable(job: *Job) void {
    const errno = job.request.errno;
    if (errno == .STALE and job.reopen_count < io.Files.reopen_count_max) {
        job.reopen_count += 1;
        job.state = .preparing;
        job.releaseIndex();
        return job.openIndex();
    }
    if (job.context.options.mode != .inspect and !io.descriptors.areExhausted(errno)) return job.askToScan();
    // A store that may not be listed refuses what it lacks.
    if (errno == .NOENT or errno == .NOTDIR or (errno == .ACCES and job.request.remote != null)) {
        return job.fail(.missing_index, "it has no index at {f}; run `ultar-index` on it", .{tar.printable(job.shard.index_path)});
    }
    if (job.failAsRemote(.unreadable, job.shard.index_path, errno)) return;
    job.failIndex(.ofUnopened(errno), "cannot be read: {s}; check its permissions and its storage", .{io.describe(errno)});
}

fn onIndexRead(job: *Job) !void {
    if (job.request.errno != .SUCCESS) return job.onIndexUnreadable();
    const stat = job.index_file.?.stat;
    const has_recalled = try existing.recall(job.context, job.arena.allocator(), &job.seen, stat, job.bytesRead());
    if (has_recalled and job.context.options.mode == .force) return job.askToScan();
    const verdict = if (has_recalled) try existing.judge(job.context, job.seen, stat, job.bytesRead()) else .incomplete;
    if (verdict == .incomplete and job.state == .preparing) {
        job.state = .wants_to_verify;
        return;
    }
    switch (verdict) {
        .current => |found| {
            job.report.facts = found.facts;
            job.report.text = try job.context.gpa.dupe(u8, found.summary);
            return job.finish(.current);
        },
        .rowless => return job.openShard(),
        .open_ended => |found| {
            job.open_ended = found;
            return job.openShard();
        },
        .newer => return job.failIndex(.damaged_index, "is of a newer format; upgrade Ultar, or " ++ rebuild, .{}),
        else => if (job.context.options.mode != .inspect) return job.scanUnlessTaken(),
    }
    if (verdict == .stale) return job.fail(
        .stale_index,
        "it has {d} bytes, but had {d} when it was indexed; run `ultar-index` on it again",
        .{ job.seen.stat.bytes, verdict.stale },
    );
    const offset = if (verdict == .damaged) verdict.damaged else job.bytesRead().len;
    job.failIndex(.damaged_index, "is damaged or cut short, from byte {d}; " ++ rebuild, .{offset});
}

/// Separate runs on one `--out-dir` may mirror different folders onto the same path.
fn scanUnlessTaken(job: *Job) void {
    var buffer: [std.os.linux.PATH_MAX]u8 = undefined;
    if (job.context.options.out_dir == null or job.file.?.remote != null or job.index_file.?.remote != null) return job.askToScan();
    const owner = existing.otherOwner(job.index_file.?, job.seen, &buffer) orelse return job.askToScan();
    job.failIndex(.unwritable, "belongs to {f}; give both shards in one run, which mirrors their folders, or replace it with --force", .{
        tar.printable(owner),
    });
}

fn askToScan(job: *Job) void {
    job.releaseIndex();
    job.has_judged = true;
    job.state = if (job.seen.first_header_check == null) .preparing else .wants_to_scan;
    if (job.state == .preparing) job.run(readHead);
}

fn startScan(job: *Job) !void {
    job.context.dropSpare();
    job.extractor.rules = job.seen.shape.rules;
    job.extractor.key_rule = job.seen.shape.key_rule;
    if (job.container != .tar) return job.indexContainer() catch |err| if (err == error.Failed) job.finish(job.report.outcome) else error.OutOfMemory;
    job.scan = @as(Scan, undefined);
    errdefer job.scan = null;
    try job.scan.?.init(job.context, job.file.?, &job.extractor, job.seen.shape.checksums);
    job.state = .scanning;
}

fn indexContainer(job: *Job) Reading.Error!void {
    job.state = .finishing;
    var reading: Reading = .{ .context = job.context, .report = &job.report };
    const file: Reading.File = .{ .path = job.shard.path, .opened = job.file.? };
    if (job.container == .tokens) {
        const product = try pair.index(&reading, &file, &job.seen.shape, existing.headerFor(job.seen));
        _ = job.context.progress.covered_bytes.fetchAdd(file.bytes(), .monotonic);
        return job.accept(product);
    }
    var found: Unpacked = .{ .container = job.container, .log = .{ .start_offset = 0, .end_offset = 0, .key_rule = job.extractor.key_rule } };
    defer found.deinit(job.context.gpa);
    try (if (job.container == .zip) &zip.scan else &gzip.scan)(&reading, &file, &job.extractor, &found);
    try job.encode(&found.log, found.ending, &found);
}

/// Goes on from `scanning`, once the scan has settled.
pub fn onScanned(job: *Job) void {
    job.state = .finishing;
    job.report.bytes_read += job.scan.?.bytes_read;
    // By path, so that a shard which has been replaced is noticed too.
    job.submit(.{ .stat = .{ .path = job.shard.path } }, onRechecked);
}

fn onRechecked(job: *Job) !void {
    const scan = &job.scan.?;
    const errno = job.request.errno;
    if (errno != .SUCCESS and errno != .NOENT) return job.failToOpen();
    if (errno == .NOENT or !job.seen.stat.isUnchanged(job.request.operation.stat.stat)) return job.failAsChanged();
    const ending = switch (scan.result.? catch return error.OutOfMemory) {
        .errno => |failed| return job.failToRead(scan.head.position(), failed),
        .ending => |ending| ending,
    };
    try job.encode(&scan.head.log, ending, null);
}

fn encode(job: *Job, log: *tar.Log, ending: damage.Ending, unpacked: ?*const Unpacked) error{OutOfMemory}!void {
    // Inspecting asks only whether the shard has gained rows.
    if (ending == .damaged and !job.seen.shape.salvage and job.context.options.mode != .inspect) return job.failAt(
        .damaged_shard,
        ending.damaged.offset,
        "{f}; fetch or write the shard again, or index the whole rows before the damage with --salvage",
        .{ending.damaged},
    );

    var encoder: Encoder = .init(job.context.gpa, &job.seen.shape, &job.extractor);
    defer encoder.deinit();
    encoder.unpacked = unpacked;
    const product = encoder.encode(log, ending, existing.headerFor(job.seen)) catch |err| {
        return job.onEncodingFailed(err, &encoder);
    };
    try job.accept(product);
}

fn accept(job: *Job, product: Encoder.Product) !void {
    job.report.text = product.summary;
    job.report.facts = product.facts;
    job.release();
    try job.store(.{ .path = job.shard.index_path, .pieces = product.pieces, .owner = job.context.gpa });
}

fn store(job: *Job, index: io.Request.Publish) !void {
    var publish = index;
    errdefer publish.release();
    if (job.context.options.mode == .inspect) {
        publish.release();
        if (job.open_ended) |found| {
            if (job.report.facts.row_count <= found.facts.row_count) return job.keep(found.facts);
            const counts = .{ job.report.facts.row_count, found.facts.row_count };
            return job.fail(.stale_index, "it has {d} rows, but its index ends after {d}; run `ultar-index` on it again", counts);
        }
        if (job.report.facts.row_count == 0) return job.finish(.current);
        return job.fail(.stale_index, "it has rows, but had none when it was indexed; run `ultar-index` on it again", .{});
    }
    if (job.context.options.format != .msgpack) {
        publish.stamp_ns = existing.stampFor(job.seen, publish.pieces.len == 0);
        const whole = try std.mem.concat(job.context.gpa, u8, publish.pieces);
        defer job.context.gpa.free(whole);
        var place: u64 = 0;
        const read_back = existing.readLegacy(job.context.gpa, whole, publish.stamp_ns.?, job.seen.stat.bytes, &place) catch |err| {
            if (err == error.OutOfMemory) return error.OutOfMemory;
            publish.release();
            return job.fail(.damaged_shard, "its rows cannot be read back from this format; use --fmt msgpack", .{});
        };
        job.report.facts = read_back.facts;
    }
    if (job.context.options.out_dir != null) job.origin = try io.paths.anchored(job.context.gpa, job.shard.path);
    publish.origin = job.origin;
    job.submit(.{ .publish = publish }, onPublished);
}

fn onEncodingFailed(job: *Job, err: Encoder.Error, encoder: *const Encoder) !void {
    const offset = encoder.excess_offset;
    const rule_remedy = "; index the shard without a meta rule for that field";
    switch (err) {
        error.OutOfMemory => return error.OutOfMemory,
        error.ScanAgain => {
            if (job.scan) |*scan| scan.deinit();
            job.scan = null;
            job.askToScan();
        },
        error.Lost => job.failAt(.damaged_shard, encoder.loss.offset, "{f}, or take it as it is with --salvage", .{encoder.loss}),
        error.TooManyMembers => job.fail(.damaged_shard, "a row has more than the limit of {d} members; a key ends " ++
            "at the first dot of a file's name, so rename the members", .{tar.limits.row_member_count_max}),
        error.BlockTooLarge => job.fail(.damaged_shard, "{d} rows take more than the limit of {d} MiB to index; " ++
            "ask the meta rules for less", .{ utix.Block.row_count_max, utix.Block.bytes_max >> 20 }),
        error.JsonTooDeep => job.failAt(.damaged_shard, offset, "at byte {d}, a member's JSON is nested deeper than the limit " ++
            "of {d} levels" ++ rule_remedy, .{ offset, utix.json.depth_max }),
        error.JsonTooLarge => job.failAt(.damaged_shard, offset, "at byte {d}, a member's JSON is larger than the limit " ++
            "of {d} MiB" ++ rule_remedy, .{ offset, utix.Rules.json_bytes_max >> 20 }),
    }
}

fn onPublished(job: *Job) !void {
    if (job.request.errno == .SUCCESS) return job.finish(.indexed);
    if (job.failAsRemote(.unwritable, job.shard.index_path, job.request.errno)) return;
    if (job.request.errno == .NOSYS) return job.failIndex(.unwritable, "cannot be written, as this file system cannot rename a file; " ++
        "choose another folder with --out-dir or, for a mounted bucket, give its URL to `ultar-dataloader index`", .{});
    job.failIndex(.unwritable, "cannot be written: {s}; make room or grant access, or choose another folder with --out-dir", .{
        io.describe(job.request.errno),
    });
}

fn read(job: *Job, file: io.File, bytes: u64, step: Step) !void {
    try job.readAt(file, 0, bytes, step);
}

fn readAt(job: *Job, file: io.File, offset: u64, bytes: u64, step: Step) !void {
    job.freeBuffer();
    const spare = &job.context.spare;
    if (job.state == .verifying and spare.len >= bytes) {
        std.mem.swap([]u8, &job.buffer, spare);
    } else job.buffer = try io.memory.map(if (job.state == .verifying) bytes + bytes / 8 else bytes);
    const wanted_bytes = @min(bytes, file.stat.bytes - offset);
    job.submit(.{ .read = .{ .file = file, .offset = offset, .buffer = job.buffer[0..bytes], .wanted_bytes = wanted_bytes } }, step);
}

fn bytesRead(job: *const Job) []const u8 {
    return job.buffer[0..job.request.operation.read.done_bytes];
}

fn submit(job: *Job, operation: io.Request.Operation, step: Step) void {
    job.request = .{ .operation = operation, .callback = onRequest };
    job.request.remote = switch (operation) {
        .read => null,
        inline else => |named| job.context.options.storage.remoteFor(std.mem.span(named.path)),
    };
    job.step = step;
    job.context.loop.submit(&job.request, .urgent);
}

fn onRequest(request: *io.Request) void {
    const job: *Job = @fieldParentPtr("request", request);
    job.run(job.step);
}

fn run(job: *Job, step: Step) void {
    step(job) catch job.fail(.unavailable, "there is not enough memory to index it; raise the limit, or use smaller shards", .{});
}

fn failAsRemote(job: *Job, outcome: Report.Outcome, path: []const u8, errno: io.Errno) bool {
    if (!job.report.failAsRemote(job.context.gpa, outcome, job.context.options.storage, path, errno)) return false;
    job.state = .done;
    return true;
}

fn failToOpen(job: *Job) void {
    if (job.failAsRemote(.unreadable, job.shard.path, job.request.errno)) return;
    if (job.request.errno == .ISDIR) return job.fail(.unreadable, "it is a folder; to have it searched, end its path with a slash", .{});
    job.fail(.ofUnopened(job.request.errno), "cannot be opened: {s}; check the path and its permissions", .{io.describe(job.request.errno)});
}

fn failToRead(job: *Job, offset: u64, errno: io.Errno) void {
    if (errno == .NODATA or errno == .STALE) return job.failAsChanged();
    if (job.failAsRemote(.unreadable, job.shard.path, errno)) return;
    job.failAt(.unavailable, offset, "cannot be read at byte {d}: {s}; check the storage and try again", .{ offset, io.describe(errno) });
}

fn failAsChanged(job: *Job) void {
    job.fail(.damaged_shard, "it changed while it was being indexed; wait for its writer to finish, and index it again", .{});
}

fn failIndex(job: *Job, outcome: Report.Outcome, comptime format: []const u8, args: anytype) void {
    job.fail(outcome, "its index {f} " ++ format, .{tar.printable(job.shard.index_path)} ++ args);
}

fn fail(job: *Job, outcome: Report.Outcome, comptime format: []const u8, args: anytype) void {
    job.failAt(outcome, null, format, args);
}

fn failAt(job: *Job, outcome: Report.Outcome, offset: ?u64, comptime format: []const u8, args: anytype) void {
    job.report.fail(job.context.gpa, outcome, .{ .path = job.shard.path, .offset = offset }, format, args);
    job.finish(outcome);
}

fn finish(job: *Job, outcome: Report.Outcome) void {
    job.report.outcome = outcome;
    job.state = .done;
}

fn release(job: *Job) void {
    job.releaseIndex();
    if (job.scan) |*scan| scan.deinit();
    if (job.file) |file| job.context.loop.close(file);
    job.scan = null;
    job.file = null;
}

fn releaseIndex(job: *Job) void {
    job.freeBuffer();
    if (job.index_file) |file| job.context.loop.close(file);
    job.index_file = null;
}

fn freeBuffer(job: *Job) void {
    if (job.buffer.len > @max(job.context.spare.len, io.memory.page_bytes)) std.mem.swap([]u8, &job.buffer, &job.context.spare);
    if (job.buffer.len > 0) io.memory.unmap(job.buffer);
    job.buffer = &.{};
}
