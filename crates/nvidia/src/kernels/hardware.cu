// The kernels that test the hardware itself, mirrored in hardware.rs. They are compiled once for each
// generation of tensor core. After a change, run scripts/build-ptx.py.

#include "prelude.cu"

#ifdef __CUDACC__
#define GENERATION __CUDA_ARCH__
#define SHARED volatile __shared__
#define NEXT(counter) atomicAdd(counter, 1ull)
FUNCTION u64 this_sm(i64 thread) {
    u32 sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    return sm;
}
#endif

// ---- Memory ----

typedef struct __attribute__((aligned(16))) { u64 low, high; } Pair;

enum { LISTED = 8 };
typedef struct { u64 wrong, listed, words[LISTED], bits[LISTED]; } Damage;

// Writes `(start + step * i) ^ flip` to word i, or with `damage` checks that.
struct scan_job { Pair *pairs; i64 count; u64 start, step, flip; Damage *damage; };
KERNEL(scan) {
    u64 wrong = 0, first = 0, bits = 0;
    EACH(i, job.count) {
        u64 value = job.start + job.step * 2 * i;
        Pair right = {value ^ job.flip, (value + job.step) ^ job.flip};
        if (!job.damage) {
            job.pairs[i] = right;
            continue;
        }
        Pair found = job.pairs[i];
        u64 low = found.low ^ right.low, high = found.high ^ right.high;
        if (!(low | high)) continue;
        if (!wrong) first = 2 * i + !low, bits = low ? low : high;
        wrong += !!low + !!high;
    }
    if (!wrong) return;
    atomicAdd(&job.damage->wrong, wrong);
    u64 slot = NEXT(&job.damage->listed);
    if (slot < LISTED) job.damage->words[slot] = first, job.damage->bits[slot] = bits;
}

// ---- SMs ----

enum { INTEGER, FLOAT, DOUBLE, SPECIAL, SHARED_MEMORY, TENSOR_F16, TENSOR_I8, TENSOR_BF16, TENSOR_TF32, TENSOR_F64 };
enum { LANES = 32, BLOCK = 256, SHARED_WORDS = 24 };

// A signed whole number of at most `bits` bits, from the `nth` part of `random` that is `width` wide.
FUNCTION int part(u64 random, int nth, int width, int bits) {
    u32 raw = random >> nth * width;
    int size = raw >> 1 & ((1u << bits) - 1);
    return raw & 1 ? -size : size;
}

// Operand 0 is a lane's share of A's upper rows, 1 of its lower rows, and 2 of B. The bits leave every
// sum exact, so no rounding can differ. A and B take turns to have all that their type holds.
FUNCTION int operand(i64 unit, u64 seed, i64 step, int lane, int which, int nth) {
    u64 random = hash(seed, (step * LANES + lane) * 3 + which);
    if (unit == TENSOR_I8) return part(random, nth, 8, 7);
    if (unit == TENSOR_F64) return part(random, nth, 32, 24);
    return part(random, nth, 16, unit != TENSOR_BF16 && (which == 2) == (step & 1) ? 11 : 8);
}

// The sum is a whole number, so a wrong fraction must not be rounded away.
FUNCTION i64 exactly(double sum) {
    return sum == (i64)sum ? (i64)sum : __double_as_longlong(sum);
}

FUNCTION int terms_a_lane(i64 unit) {
    return unit == TENSOR_I8 ? 4 : unit == TENSOR_F16 || unit == TENSOR_BF16 ? 2 : 1;
}

// A lane's outputs: columns 2t and 2t + 1 of rows g and g + 8, where the lane is 4g + t.
FUNCTION void tensor_product(i64 unit, u64 seed, i64 step, int lane, i64 out[4]) {
#ifndef __CUDACC__
    for (int at = 0; at < (unit == TENSOR_I8 || unit == TENSOR_F64 ? 2 : 4); at++)
        for (int t = 0; t < 4; t++)
            for (int nth = 0; nth < terms_a_lane(unit); nth++)
                out[at] += (i64)operand(unit, seed, step, lane / 4 * 4 + t, at / 2, nth) *
                           operand(unit, seed, step, (lane % 4 * 2 + at % 2) * 4 + t, 2, nth);
#elif GENERATION >= 750
    u32 packed[3] = {0, 0, 0};
#pragma unroll
    for (int which = 0; which < 3; which++)
        for (int nth = 0; nth < terms_a_lane(unit); nth++) {
            int value = operand(unit, seed, step, lane, which, nth);
            u32 single = __float_as_uint(value);
            unsigned short half;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"((float)value));
            packed[which] |= unit == TENSOR_I8     ? (value & 0xffu) << 8 * nth
                             : unit == TENSOR_F16  ? (u32)half << 16 * nth
                             : unit == TENSOR_BF16 ? single >> 16 << 16 * nth
                             : unit == TENSOR_TF32 ? single
                                                   : value;
        }
    float sums[4] = {0, 0, 0, 0};
#define MMA(shape, type)                                                                                                   \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                              \
                 : "r"(packed[0]), "r"(packed[1]), "r"(packed[2]))
    if (unit == TENSOR_F16) MMA("m16n8k8", "f16");
#if GENERATION >= 800
    if (unit == TENSOR_BF16) MMA("m16n8k8", "bf16");
    if (unit == TENSOR_TF32) MMA("m16n8k4", "tf32");
#endif
#pragma unroll
    for (int at = 0; at < 4; at++) out[at] = exactly(sums[at]);
    if (unit == TENSOR_I8) {
        int whole[2] = {0, 0};
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1},{%2},{%3},{%0,%1};"
                     : "+r"(whole[0]), "+r"(whole[1]) : "r"(packed[0]), "r"(packed[2]));
        out[0] = whole[0], out[1] = whole[1];
    }
#if GENERATION >= 800
    if (unit == TENSOR_F64) {
        double wide[2] = {0, 0};
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1},{%2},{%3},{%0,%1};"
                     : "+d"(wide[0]), "+d"(wide[1]) : "d"((double)(int)packed[0]), "d"((double)(int)packed[2]));
        out[0] = exactly(wide[0]), out[1] = exactly(wide[1]);
    }
#endif
#endif
}

// What one lane makes of one step.
FUNCTION u64 compute(i64 unit, u64 seed, i64 step, int lane) {
    u64 a = hash(seed, step * LANES + lane), b = hash(a, 0), c = hash(a, 1);
    // Every bit of the significand is random, and so is the sign.
    float x = __uint_as_float((a & 0x807fffff) | 0x3f800000), y = __uint_as_float((b & 0x807fffff) | 0x3f800000);
    if (unit == INTEGER) return a * b + __popcll(c);
    if (unit == FLOAT) return __float_as_uint(fmaf(x, y, __uint_as_float((c & 0x807fffff) | 0x3f800000)));
    if (unit == SPECIAL) return __float_as_uint(__expf(x)) * 31ull + __float_as_uint(__sinf(y)) * 17ull + __float_as_uint(__logf(x * x));
    if (unit == DOUBLE) {
        u64 keep = 0x800fffffffffffffull, one = 0x3ff0000000000000ull;
        return __double_as_longlong(fma(__longlong_as_double((a & keep) | one), __longlong_as_double((b & keep) | one),
                                        __longlong_as_double((c & keep) | one)));
    }
    i64 out[4] = {0, 0, 0, 0};
    tensor_product(unit, seed, step, lane, out);
    return out[0] + 3 * out[1] + 5 * out[2] + 7 * out[3];
}

typedef struct { u64 checksum, sm; } Warp;

// Every warp does the same work. `warps` starts as zeros. The SM `flipping` gets one bit wrong, for tests.
struct exercise_job { Warp *warps; i64 threads, unit, steps; u64 seed, flipping; };
KERNEL(exercise) {
    SHARED u32 words[SHARED_WORDS][BLOCK];
    EACH(i, job.threads) {
        int lane = i % LANES, column = i % BLOCK;
        u64 sum = lane, sm = this_sm(i);
        for (int row = 0; row < SHARED_WORDS; row++) words[row][column] = hash(job.seed, ~(u64)(row * LANES + lane));
        for (i64 step = 0; step < job.steps; step++) {
            u64 value;
            if (job.unit == SHARED_MEMORY) {
                value = words[step % SHARED_WORDS][column];
                words[step % SHARED_WORDS][column] = hash(job.seed, step * LANES + lane);
            } else {
                value = compute(job.unit, job.seed, step, lane);
            }
            sum = hash(sum, value ^ (sm == job.flipping && !step && !lane));
        }
        atomicAdd(&job.warps[i / LANES].checksum, sum);
        job.warps[i / LANES].sm = sm;
    }
}
