//! The flags and the output of `ultar-index`. Its entry point is `main.zig`.

pub const Console = @import("Console.zig");
pub const arguments = @import("arguments.zig");
