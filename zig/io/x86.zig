//! What an x86 processor offers beyond the baseline that we compile for.

const std = @import("std");

pub const Features = packed struct(u8) {
    is_known: bool = false,
    pclmulqdq: bool = false,
    /// These three are false unless the system keeps the wide registers.
    avx2: bool = false,
    vpclmulqdq: bool = false,
    avx512: bool = false,
    _: u3 = 0,
};

var known: std.atomic.Value(Features) = .init(.{});

/// A virtual machine traps the question, so it is asked only once.
pub fn features() Features {
    if (!known.load(.monotonic).is_known) known.store(ask(), .monotonic);
    return known.load(.monotonic);
}

fn ask() Features {
    const pclmulqdq, const osxsave, const avx2, const vpclmulqdq, const avx_states = .{ 1 << 1, 1 << 27, 1 << 5, 1 << 10, 0b110 };
    const basic = cpuid(1).ecx;
    var found: Features = .{ .is_known = true, .pclmulqdq = basic & pclmulqdq != 0 };
    if (basic & osxsave == 0) return found;
    const saved_states = asm volatile ("xgetbv"
        : [_] "={eax}" (-> u32),
        : [_] "{ecx}" (@as(u32, 0)),
        : .{ .edx = true });
    if (saved_states & avx_states != avx_states) return found;
    const extended = cpuid(7);
    found.avx2 = extended.ebx & avx2 != 0;
    found.vpclmulqdq = extended.ecx & vpclmulqdq != 0;
    const avx512, const avx512_states = .{ 1 << 16, 0b1110_0000 };
    found.avx512 = extended.ebx & avx512 != 0 and saved_states & avx512_states == avx512_states;
    return found;
}

fn cpuid(leaf: u32) struct { ebx: u32, ecx: u32 } {
    var eax: u32 = undefined;
    var ebx: u32 = undefined;
    var ecx: u32 = undefined;
    asm volatile ("cpuid"
        : [_] "={eax}" (eax),
          [_] "={ebx}" (ebx),
          [_] "={ecx}" (ecx),
        : [_] "{eax}" (leaf),
          [_] "{ecx}" (@as(u32, 0)),
        : .{ .edx = true });
    return .{ .ebx = ebx, .ecx = ecx };
}
