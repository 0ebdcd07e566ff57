//! One completion-based interface to storage, over io_uring, a pool of threads, the host or a simulator.

pub const CachedObject = @import("CachedObject.zig");
pub const Files = @import("Files.zig");
pub const Gathering = @import("Gathering.zig");
pub const Http = @import("Http.zig");
pub const Lock = @import("Lock.zig");
pub const Loop = @import("Loop.zig");
pub const Output = @import("Output.zig");
pub const Remote = @import("Remote.zig");
pub const Request = @import("Request.zig");
pub const Simulator = @import("Simulator.zig");
pub const Storage = @import("Storage.zig");
pub const Queue = @import("queue.zig").Queue;
pub const blocking = @import("blocking.zig");
pub const crc32 = @import("crc32.zig");
pub const descriptors = @import("descriptors.zig");
pub const interrupt = @import("interrupt.zig");
pub const memory = @import("memory.zig");
pub const paths = @import("paths.zig");
pub const sync = @import("sync.zig");
pub const x86 = @import("x86.zig");

pub const Errno = Request.Errno;
pub const File = Request.File;
pub const Stat = Request.Stat;
pub const describe = blocking.describe;

test {
    @import("std").testing.refAllDecls(@This());
    _ = @import("loop_test.zig");
}
