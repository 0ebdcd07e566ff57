//! zlib's CRC-32. The standard library's takes a byte at a time, and so costs more than a read.

const std = @import("std");
const builtin = @import("builtin");

const Lane = @Vector(2, u64);
const Stripe = [4]Lane;
const stripe_bytes = @sizeOf(Stripe);

/// x^544 and x^480 modulo the polynomial, reflected: they move a lane's halves one stripe on.
const stripe_factors: Lane = .{ 0x1_5444_2bd4, 0x1_c6e4_1596 };

/// `tables[n][b]` is the remainder of the byte `b` followed by `n` zeros.
const tables: [8][256]u32 = made: {
    @setEvalBranchQuota(50_000);
    var all: [8][256]u32 = undefined;
    for (0..256) |byte| {
        var state: u32 = byte;
        for (&all) |*table| {
            for (0..8) |_| state = (state >> 1) ^ (0xedb8_8320 * (state & 1));
            table[byte] = state;
        }
    }
    break :made all;
};

const may_fold = builtin.target.cpu.arch == .x86_64 and builtin.zig_backend == .stage2_llvm;

/// `start` is the CRC of what comes before, or 0.
pub fn of(bytes: []const u8, start: u32) u32 {
    if (!may_fold or bytes.len < 2 * stripe_bytes or !canMultiply()) return ~byTables(bytes, ~start);
    const whole_bytes = bytes.len - bytes.len % stripe_bytes;
    const folded = fold(bytes[0..whole_bytes], ~start);
    return ~byTables(bytes[whole_bytes..], byTables(std.mem.asBytes(&folded), 0));
}

fn byTables(bytes: []const u8, start: u32) u32 {
    var state = start;
    var rest = bytes;
    while (rest.len >= 8) : (rest = rest[8..]) {
        const word = std.mem.readInt(u64, rest[0..8], .little) ^ state;
        state = 0;
        inline for (0..8) |i| state ^= tables[7 - i][@as(u8, @truncate(word >> 8 * i))];
    }
    for (rest) |byte| state = (state >> 8) ^ tables[0][@as(u8, @truncate(state)) ^ byte];
    return state;
}

/// One stripe that leaves the same remainder as all of them.
fn fold(bytes: []const u8, start: u32) Stripe {
    const stripes = std.mem.bytesAsSlice(Stripe, bytes);
    var sums: Stripe = stripes[0];
    sums[0] ^= Lane{ start, 0 };
    for (stripes[1..]) |*stripe| {
        inline for (0..4) |i| sums[i] = multiply(sums[i], "0x00") ^ multiply(sums[i], "0x11") ^ stripe[i];
    }
    return sums;
}

inline fn multiply(lane: Lane, comptime halves: []const u8) Lane {
    return asm ("pclmulqdq $" ++ halves ++ ", %[factors], %[product]"
        : [product] "=x" (-> Lane),
        : [_] "0" (lane),
          [factors] "x" (stripe_factors),
    );
}

/// Releases are built for any x86-64. A virtual machine traps `cpuid`, so it is asked only once.
fn canMultiply() bool {
    const known = struct {
        var features: std.atomic.Value(u32) = .init(0);
    };
    if (known.features.load(.monotonic) == 0) {
        var leaf: u32 = 1;
        var features: u32 = undefined;
        asm volatile ("cpuid"
            : [_] "={eax}" (leaf),
              [_] "={ecx}" (features),
            : [_] "{eax}" (leaf),
            : .{ .ebx = true, .edx = true });
        known.features.store(features | 1, .monotonic);
    }
    return known.features.load(.monotonic) & 2 != 0;
}

test "it agrees with the standard library at any length, alignment and split" {
    var bytes: [700]u8 = undefined;
    var prng: std.Random.DefaultPrng = .init(0);
    prng.random().bytes(&bytes);
    for (0..bytes.len) |start| {
        const own = bytes[start..];
        const split = own.len / 5;
        try std.testing.expectEqual(std.hash.Crc32.hash(own), of(own[split..], of(own[0..split], 0)));
    }
}
