//! `ultar_resize`.

const builtin = @import("builtin");
const std = @import("std");
const pixels = @import("pixels");
const types = @import("types.zig");

export fn ultar_resize(source: *const pixels.Picture, across: *const pixels.Span, down: *const pixels.Span, target: *const pixels.Picture) types.Status {
    if (!across.isWithin(source.width) or !down.isWithin(source.height) or target.width == 0 or target.height == 0) return .invalid;
    if (builtin.cpu.arch == .x86_64 and !builtin.is_test and hasAvx2()) return if (ultar_resize_wide(source, across, down, target)) .ok else .out_of_memory;
    pixels.resize(types.gpa, source.*, across.*, down.*, target.*) catch return .out_of_memory;
    return .ok;
}

extern fn ultar_resize_wide(*const pixels.Picture, *const pixels.Span, *const pixels.Span, *const pixels.Picture) bool;

/// In a virtual machine, asking the processor takes microseconds.
var avx2: std.atomic.Value(enum(u8) { unknown, absent, present }) = .init(.unknown);

fn hasAvx2() bool {
    if (avx2.load(.monotonic) == .unknown) {
        // The system must keep the wide registers too.
        const has_state = cpuid(1).ecx & (1 << 27) != 0 and asm volatile ("xgetbv"
            : [low] "={eax}" (-> u32),
            : [register] "{ecx}" (@as(u32, 0)),
            : .{ .edx = true }) & 6 == 6;
        avx2.store(if (has_state and cpuid(7).ebx & (1 << 5) != 0) .present else .absent, .monotonic);
    }
    return avx2.load(.monotonic) == .present;
}

fn cpuid(leaf: u32) struct { ebx: u32, ecx: u32 } {
    var eax: u32 = undefined;
    var ebx: u32 = undefined;
    var ecx: u32 = undefined;
    asm volatile ("cpuid"
        : [eax] "={eax}" (eax),
          [ebx] "={ebx}" (ebx),
          [ecx] "={ecx}" (ecx),
        : [leaf] "{eax}" (leaf),
          [subleaf] "{ecx}" (@as(u32, 0)),
        : .{ .edx = true });
    return .{ .ebx = ebx, .ecx = ecx };
}
