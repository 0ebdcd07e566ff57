//! `ultar_script_*` and `ultar_token_next`.

const std = @import("std");
const io = @import("io");
const loader = @import("loader");
const utix = @import("utix");
const reading = @import("reading.zig");
const types = @import("types.zig");

const Status = types.Status;
const Text = types.Text;
const gpa = types.gpa;

pub const Script = struct {
    inner: loader.Script,
    // Copies of the latest result, since the consumer may free the index's blocks at any time.
    text: std.ArrayList(u8) = .empty,
    members: std.ArrayList(Member) = .empty,

    pub fn destroy(script: *Script) void {
        script.inner.deinit();
        script.text.deinit(gpa);
        script.members.deinit(gpa);
        gpa.destroy(script);
    }

    fn call(script: *Script, comptime function: anytype, args: anytype) Status {
        script.inner.enter() catch return .stopped;
        defer script.inner.leave();
        @call(.auto, function, args) catch |err| return switch (err) {
            error.Failed => .ofFailure(script.inner.failure.?),
            else => |other| .of(other),
        };
        return .ok;
    }

    fn openFile(script: *Script, path: []const u8, file: *usize) loader.Script.Error!void {
        file.* = try script.inner.openFile(path);
    }

    fn openIndex(script: *Script, path: []const u8, id: *usize, row_count: *u64) loader.Script.Error!void {
        const index = try script.inner.openIndex(path);
        id.* = index.id;
        row_count.* = index.header.row_count;
    }

    fn copyRow(script: *Script, index: usize, row_index: u64, row: *Row) loader.Script.Error!void {
        const block = try script.inner.blockOfRow(index, row_index);
        const at = row_index % utix.Block.row_count_max;
        const text = &script.text;
        text.items.len = 0;
        for (block.key(at)) |part| try text.appendSlice(gpa, part);
        const key_bytes = text.items.len;

        const start, const end = block.memberSpan(at);
        try script.members.resize(gpa, end - start);
        var row_offset: u64 = if (start == end) 0 else std.math.maxInt(u64);
        for (script.members.items, start..) |*copy, member_index| {
            const member = block.member(member_index);
            try text.append(gpa, '.');
            try text.appendSlice(gpa, member.field);
            copy.* = .{ .field = .{ .data = null, .size = 1 + member.field.len }, .offset = member.payloadOffset(), .size = member.size };
            row_offset = @min(row_offset, member.headers.offset);
        }
        const encoder: utix.msgpack.Encoder = .{ .gpa = gpa, .out = text };
        if (block.queryCount() > 0) try encoder.map(block.queryCount());
        for (0..block.queryCount()) |query_index| {
            try encoder.text(block.query(query_index));
            try encoder.raw(block.value(query_index, at));
        }

        // The text has stopped moving.
        var rest = text.items[key_bytes..];
        for (script.members.items) |*copy| {
            copy.field.data = rest.ptr;
            copy.offset -= row_offset;
            rest = rest[copy.field.size..];
        }
        row.* = .{
            .key = .of(text.items[0..key_bytes]),
            .offset = row_offset,
            .member_count = end - start,
            .members = script.members.items.ptr,
            .metadata = .of(rest),
        };
    }
};

const Member = extern struct { field: Text, offset: u64, size: u64 };
const Row = extern struct { key: Text, offset: u64, member_count: usize, members: [*]const Member, metadata: Text };
const Token = extern struct { kind: u32, number: u64 = 0, real: f64 = 0, text: Text = .of("") };

export fn ultar_script_new(handle: *reading.Loader, remote: ?*io.Remote, first: u64, step: u64, out: **Script, problem: *Text) Status {
    if (handle.script != null or handle.engine.options.catalog != null or step == 0) return .invalid;
    const script = gpa.create(Script) catch return .out_of_memory;
    script.* = .{ .inner = undefined };
    var reason: []const u8 = "";
    script.inner.init(&handle.engine, .{ .remote = remote }, .{ .first = first, .step = step }, &reason) catch |err| {
        gpa.destroy(script);
        problem.* = .of(reason);
        return .of(err);
    };
    handle.script = script;
    out.* = script;
    return .ok;
}

export fn ultar_script_problem(script: *const Script) Text {
    return .of(if (script.inner.failure) |failure| failure.text else "");
}

export fn ultar_script_open_file(script: *Script, path: [*]const u8, path_bytes: usize, file: *usize) Status {
    return script.call(Script.openFile, .{ script, path[0..path_bytes], file });
}

export fn ultar_script_close_file(script: *Script, file: usize) Status {
    return script.call(loader.Script.closeFile, .{ &script.inner, file });
}

export fn ultar_script_add_entry(script: *Script, file: usize, key: [*]const u8, key_bytes: usize, offset: u64, size: u64) Status {
    return script.call(loader.Script.addEntry, .{ &script.inner, file, key[0..key_bytes], offset, size });
}

export fn ultar_script_add_bytes(script: *Script, key: [*]const u8, key_bytes: usize, data: [*]const u8, size: usize) Status {
    return script.call(loader.Script.addBytes, .{ &script.inner, key[0..key_bytes], data[0..size] });
}

export fn ultar_script_finish_row(script: *Script) Status {
    return script.call(loader.Script.finishRow, .{&script.inner});
}

export fn ultar_script_open_index(script: *Script, path: [*]const u8, path_bytes: usize, index: *usize, row_count: *u64) Status {
    return script.call(Script.openIndex, .{ script, path[0..path_bytes], index, row_count });
}

export fn ultar_script_index_row(script: *Script, index: usize, row_index: u64, row: *Row) Status {
    return script.call(Script.copyRow, .{ script, index, row_index, row });
}

export fn ultar_script_list(script: *Script, path: [*]const u8, path_bytes: usize, names: *Text) Status {
    script.text.items.len = 0;
    defer names.* = .of(script.text.items);
    return script.call(loader.Script.list, .{ &script.inner, path[0..path_bytes], &script.text });
}

export fn ultar_script_complete(script: *Script) u64 {
    script.inner.complete();
    return script.inner.row_count;
}

export fn ultar_token_next(rest: *Text, token: *Token) Status {
    var decoder: utix.msgpack.Decoder = .{ .rest = rest.slice() };
    token.* = switch (decoder.next() catch return .damaged_index) {
        .nil => .{ .kind = 0 },
        .boolean => |value| .{ .kind = 1, .number = @intFromBool(value) },
        .uint => |value| .{ .kind = 2, .number = value },
        .int => |value| .{ .kind = 3, .number = @bitCast(value) },
        .float => |value| .{ .kind = 4, .real = value },
        .text => |value| .{ .kind = 5, .text = .of(value) },
        .array => |count| .{ .kind = 6, .number = count },
        .map => |count| .{ .kind = 7, .number = count },
    };
    rest.* = .of(decoder.rest);
    return .ok;
}
