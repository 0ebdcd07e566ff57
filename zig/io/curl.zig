//! The part of libcurl that `Http` calls. The host names the library, so none is linked.

const std = @import("std");

pub const Easy = opaque {};
pub const Multi = opaque {};
pub const List = opaque {};

/// `CURLMsg`.
pub const Message = extern struct { kind: c_int, easy: *Easy, data: extern union { any: ?*anyopaque, code: c_int } };

pub const Option = enum(c_int) {
    write_data = 10001,
    url = 10002,
    proxy = 10004,
    range = 10007,
    headers = 10023,
    header_data = 10029,
    authorities = 10065,
    private = 10103,
    write_function = 20011,
    header_function = 20079,
    _,

    /// Otherwise it takes a pointer.
    pub fn takesNumber(option: Option) bool {
        return @backingInt(option) < 10000;
    }
};

pub const MultiOption = enum(c_int) {
    connection_count_max = 6,
    socket_data = 10002,
    timer_data = 10005,
    socket_function = 20001,
    timer_function = 20004,
};

pub const Info = enum(c_int) { private = 0x100015, status = 0x200002 };

/// Of `CURLcode`.
pub const Code = enum(c_int) { ok = 0, out_of_memory = 27, timed_out = 28, aborted = 42, _ };

pub const socket_timeout = -1;
pub const poll_in = 1;
pub const poll_out = 2;
pub const poll_remove = 4;

pub const Library = struct {
    easy_init: *const fn () callconv(.c) ?*Easy,
    easy_duphandle: *const fn (*Easy) callconv(.c) ?*Easy,
    easy_setopt: *const fn (*Easy, Option, ...) callconv(.c) Code,
    easy_getinfo: *const fn (*Easy, Info, ...) callconv(.c) Code,
    easy_cleanup: *const fn (*Easy) callconv(.c) void,
    slist_append: *const fn (?*List, [*:0]const u8) callconv(.c) ?*List,
    slist_free_all: *const fn (?*List) callconv(.c) void,
    multi_init: *const fn () callconv(.c) ?*Multi,
    multi_setopt: *const fn (*Multi, MultiOption, ...) callconv(.c) c_int,
    multi_add_handle: *const fn (*Multi, *Easy) callconv(.c) c_int,
    multi_remove_handle: *const fn (*Multi, *Easy) callconv(.c) c_int,
    multi_socket_action: *const fn (*Multi, c_int, c_int, *c_int) callconv(.c) c_int,
    multi_info_read: *const fn (*Multi, *c_int) callconv(.c) ?*const Message,
    multi_cleanup: *const fn (*Multi) callconv(.c) c_int,

    /// `path` is libcurl, or a library that is linked to it. The host has initialized it.
    pub fn open(path: [*:0]const u8) error{Unavailable}!Library {
        const handle = std.c.dlopen(path, .{ .LAZY = true }) orelse return error.Unavailable;
        var library: Library = undefined;
        inline for (@typeInfo(Library).@"struct".field_names) |name| {
            @field(library, name) = @ptrCast(@alignCast(std.c.dlsym(handle, "curl_" ++ name) orelse return error.Unavailable));
        }
        return library;
    }
};
