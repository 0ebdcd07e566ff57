//! zlib's CRC-32. The standard library's takes a byte at a time, and so costs more than a read.

const std = @import("std");
const x86 = @import("x86.zig");
const builtin = @import("builtin");

const Lane = @Vector(2, u64);
const Stripe = [4]Lane;
const stripe_bytes = @sizeOf(Stripe);

/// x^544 and x^480 modulo the polynomial, reflected: they move a lane's halves one stripe on.
const stripe_factors: Lane = .{ 0x1_5444_2bd4, 0x1_c6e4_1596 };

const wide_stripe_bytes = 256;
/// x^2080 and x^2016, likewise.
const wide_stripe_factors: Lane = .{ 0x1_1542_778a, 0x1_322d_1430 };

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

/// Releases are built for the plainest CPU, so what this one can do is asked at run time.
const Ability = enum { tables, instruction, multiply, multiply_256, multiply_512 };

const arch = builtin.target.cpu.arch;
const has_assembler = builtin.zig_backend == .stage2_llvm;

/// `start` is the CRC of what comes before, or 0.
pub fn of(bytes: []const u8, start: u32) u32 {
    return ~remainder(ability(), bytes, ~start);
}

/// The CRC of the last `count` bytes alone, from that of all and that of those before them.
pub fn ofLast(count: u64, sums: struct { before: u32, all: u32 }) u32 {
    var shifted = sums.before;
    // It is x^8, which moves a remainder past one byte.
    var power: u32 = 1 << 23;
    var left = count;
    while (left > 0 and shifted != 0) : (left >>= 1) {
        if (left & 1 != 0) shifted = product(shifted, power);
        power = product(power, power);
    }
    return sums.all ^ shifted;
}

fn product(a: u32, b: u32) u32 {
    var result: u32 = 0;
    var term = b;
    for (0..32) |i| {
        result ^= term * (a >> @intCast(31 - i) & 1);
        term = (term >> 1) ^ (0xedb8_8320 * (term & 1));
    }
    return result;
}

test ofLast {
    const text = "the last bytes have a sum of their own";
    for (0..text.len) |i| try std.testing.expectEqual(of(text[i..], 0), ofLast(text.len - i, .{ .before = of(text[0..i], 0), .all = of(text, 0) }));
}

/// Each way reduces whole stripes to one, and leaves that and the rest to the next slower way.
fn remainder(able: Ability, bytes: []const u8, start: u32) u32 {
    if (has_assembler and arch == .x86_64) {
        if ((able == .multiply_256 or able == .multiply_512) and bytes.len >= 4 * wide_stripe_bytes) {
            const whole_bytes = bytes.len - bytes.len % wide_stripe_bytes;
            const folded = if (able == .multiply_512) foldWide(512, bytes[0..whole_bytes], start) else foldWide(256, bytes[0..whole_bytes], start);
            return remainder(.multiply, bytes[whole_bytes..], remainder(.multiply, &folded, 0));
        }
        if (able != .tables and able != .instruction and bytes.len >= 2 * stripe_bytes) {
            const whole_bytes = bytes.len - bytes.len % stripe_bytes;
            const folded = fold(bytes[0..whole_bytes], start);
            return byTables(bytes[whole_bytes..], byTables(std.mem.asBytes(&folded), 0));
        }
    }
    if (has_assembler and arch == .aarch64 and able == .instruction) return byInstruction(bytes, start);
    return byTables(bytes, start);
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

/// The same with several lanes in each register. The compiler does not use their upper parts.
fn foldWide(comptime register_bits: u16, bytes: []const u8, start: u32) [wide_stripe_bytes]u8 {
    const form = if (register_bits == 512)
        .{ .kind = 'z', .bytes = 64, .numbers = "0, 1, 2, 3", .broadcast = "vbroadcasti32x4", .move = "vmovdqu64", .xor = "vpxorq" }
    else
        .{ .kind = 'y', .bytes = 32, .numbers = "0, 1, 2, 3, 4, 5, 6, 7", .broadcast = "vbroadcasti128", .move = "vmovdqu", .xor = "vpxor" };
    var folded: [wide_stripe_bytes]u8 = undefined;
    var next = bytes.ptr;
    asm volatile (std.fmt.comptimePrint(
            \\ {[broadcast]s} (%[factors]), %%{[kind]c}mm8
            \\ vmovd %[start], %%xmm9
            \\ .irp i, {[numbers]s}
            \\   {[move]s} {[bytes]d} * \i(%[next]), %%{[kind]c}mm\i
            \\ .endr
            \\ {[xor]s} %%{[kind]c}mm9, %%{[kind]c}mm0, %%{[kind]c}mm0
            \\ addq $256, %[next]
            \\ 1:
            \\ .irp i, {[numbers]s}
            \\   vpclmulqdq $0x00, %%{[kind]c}mm8, %%{[kind]c}mm\i, %%{[kind]c}mm9
            \\   vpclmulqdq $0x11, %%{[kind]c}mm8, %%{[kind]c}mm\i, %%{[kind]c}mm\i
            \\   {[xor]s} {[bytes]d} * \i(%[next]), %%{[kind]c}mm9, %%{[kind]c}mm9
            \\   {[xor]s} %%{[kind]c}mm9, %%{[kind]c}mm\i, %%{[kind]c}mm\i
            \\ .endr
            \\ addq $256, %[next]
            \\ cmpq %[end], %[next]
            \\ jb 1b
            \\ .irp i, {[numbers]s}
            \\   {[move]s} %%{[kind]c}mm\i, {[bytes]d} * \i(%[folded])
            \\ .endr
            \\ vzeroupper
        , form)
        : [next] "={rsi}" (next),
        : [_] "{rsi}" (next),
          [end] "{rdx}" (bytes.ptr + bytes.len),
          [factors] "{rcx}" (&wide_stripe_factors),
          [folded] "{rdi}" (&folded),
          [start] "{eax}" (start),
        : .{ .memory = true, .cc = true, .xmm0 = true, .xmm1 = true, .xmm2 = true, .xmm3 = true, .xmm4 = true, .xmm5 = true, .xmm6 = true, .xmm7 = true, .xmm8 = true, .xmm9 = true });
    return folded;
}

fn byInstruction(bytes: []const u8, start: u32) u32 {
    var state = start;
    var rest = bytes;
    while (rest.len >= 8) : (rest = rest[8..]) {
        state = asm (".arch_extension crc\n crc32x %[next:w], %[state:w], %[word]"
            : [next] "=r" (-> u32),
            : [state] "r" (state),
              [word] "r" (std.mem.readInt(u64, rest[0..8], .little)),
        );
    }
    return byTables(rest, state);
}

fn ability() Ability {
    if (!has_assembler) return .tables;
    if (arch == .aarch64) return if (std.os.linux.getauxval(std.elf.AT.HWCAP) & 1 << 7 != 0) .instruction else .tables;
    const offered = x86.features();
    if (!offered.pclmulqdq) return .tables;
    if (!offered.avx2 or !offered.vpclmulqdq) return .multiply;
    return if (offered.avx512) .multiply_512 else .multiply_256;
}

test "every way that this CPU has agrees with the standard library at any length, alignment and split" {
    var bytes: [1700]u8 = undefined;
    var prng: std.Random.DefaultPrng = .init(0);
    prng.random().bytes(&bytes);
    for (std.enums.values(Ability)[0 .. @as(usize, @backingInt(ability())) + 1]) |able| for (0..bytes.len) |start| {
        const own = bytes[start..];
        const split = own.len / 5;
        const state = remainder(able, own[0..split], ~@as(u32, 0));
        try std.testing.expectEqual(std.hash.Crc32.hash(own), ~remainder(able, own[split..], state));
    };
}
