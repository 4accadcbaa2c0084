// Defines the vectors in which the kernels are written. They are written once, and compiled for each instruction set.
// Only the architecture's own header, included below, uses intrinsics or assembly.
#pragma once
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

// A tile has ROWS x VECTORS accumulators, which is as many as fit in the registers beside the operands.
// An INT8 product's input bytes start at LOWEST_INPUT: they are unsigned or signed, as the instructions require.
#if defined __aarch64__
enum { LANES = 4, ROWS = 6, VECTORS = 4, LOWEST_INPUT = -128 };
#elif defined __AVX512BW__
enum { LANES = 16, ROWS = 6, VECTORS = 4, LOWEST_INPUT = 0 };
#else
enum { LANES = 8, ROWS = 5, VECTORS = 2, LOWEST_INPUT = 0 };
#endif
enum { COLUMNS = VECTORS * LANES };

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef floats unaligned_floats __attribute__((aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t lanes __attribute__((vector_size(4 * LANES)));
typedef uint32_t __attribute__((may_alias)) lane;  // four bytes, two bfloats or one float

enum format { INT8, BF16, FP32 };
enum activation { NONE, RELU, SILU, GELU };

// One tile of a matrix product. Sizes and strides count lanes.
struct tile {
    long rows, depth;
    const lane *x;  // [rows, depth], at most ROWS of them
    long x_stride;
    const lane *w;  // [depth, COLUMNS]
    long w_stride;
    float *out;  // [rows, COLUMNS]
    long out_stride;
    const lane *ahead;  // the address to prefetch, which moves on with each step of depth
    long ahead_stride;
};

// Each architecture implements these, with the same results.
INLINE floats all(float x);
INLINE floats larger(floats a, floats b);  // b if either is NaN
INLINE floats smaller(floats a, floats b);  // likewise
INLINE floats swap_neighbours(floats x);  // lanes 1, 0, 3, 2 and so on
INLINE ints round_to_ints(floats x);  // ties go to the even integer
INLINE void store_bytes(uint8_t *to, ints x);  // the lowest byte of each lane
// Adds the tile's product to `sums`, which in INT8 hold integers. `format` and `rows` must be constants.
INLINE void accumulate_tile(enum format format, int rows, struct tile t, floats sums[ROWS][VECTORS]);

#ifdef __aarch64__
#include "arm.h"
#else
#include "x86.h"
#endif

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long parts(long whole, long part) { return (whole + part - 1) / part; }
INLINE floats to_floats(ints x) { return __builtin_convertvector(x, floats); }

// `left` elements remain in the row, and the lanes past them are `filler`.
INLINE floats load_or(const float *from, long left, float filler) {
    if (__builtin_expect(left >= LANES, 1)) return *(const unaligned_floats *)from;
    floats x = all(filler);
    memcpy(&x, from, 4 * left);
    return x;
}

INLINE floats load(const float *from, long left) { return load_or(from, left, 0); }

// Loads the FP32 or BF16 elements from `at` on, of which `left` remain in their row.
INLINE floats load_as(enum format format, const void *from, long at, long left) {
    if (format == FP32) return load((const float *)from + at, left);
    uint16_t __attribute__((vector_size(2 * LANES))) halves = {0};
    if (__builtin_expect(left >= LANES, 1)) memcpy(&halves, (const uint16_t *)from + at, sizeof halves);
    else memcpy(&halves, (const uint16_t *)from + at, 2 * left);
    return (floats)(__builtin_convertvector(halves, lanes) << 16);
}

INLINE void store(float *to, long left, floats x) {
    if (__builtin_expect(left >= LANES, 1)) *(unaligned_floats *)to = x;
    else memcpy(to, &(floats[]){x}, 4 * left);
}

// Starts to read these bytes into the cache.
INLINE void prefetch(const void *from, long bytes) {
    for (long k = 0; k < bytes; k += 64) __builtin_prefetch((const char *)from + k);
}

// Returns x with the lanes from `count` on replaced by `filler`.
INLINE floats first_lanes(floats x, long count, float filler) {
    ints index = {0};
    for (int i = 0; i < LANES; i++) index[i] = i;
    ints is_kept = index < (int32_t)least(count, LANES);
    return (floats)((is_kept & (ints)x) | (~is_kept & (ints)all(filler)));
}

#define ACROSS_LANES(name, combine)                                                  \
    INLINE float name(floats x) {                                                    \
        UNROLLED for (int half = LANES / 2; half; half /= 2)                         \
            UNROLLED for (int i = 0; i < half; i++) {                                \
                float a = x[i], b = x[i + half];                                     \
                x[i] = combine;                                                      \
            }                                                                        \
        return x[0];                                                                 \
    }
ACROSS_LANES(total, a + b)
ACROSS_LANES(highest, a > b ? a : b)

// e^x = 2^n e^r with |r| < 0.35, where Taylor's series to the sixth power is exact in FP32.
INLINE floats exponential(floats x) {
    x = larger(all(-80), smaller(all(80), x));  // this operand order propagates NaN
    ints n = round_to_ints(x * 1.44269504f);
    floats whole = to_floats(n), r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    floats series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return series * (floats)((n + 127) << 23);
}

// A softmax raises scores that are further below their maximum to this. It is far below FP32's resolution, and keeps
// products with their weights from being denormal and slow.
enum { SOFTMAX_FLOOR = -40 };

INLINE floats sigmoid(floats x) { return 1 / (1 + exponential(-x)); }

// x times the normal distribution function, whose tail is from Abramowitz and Stegun's 7.1.26, to within 1e-7.
INLINE floats gelu(floats x) {
    floats size = (floats)((lanes)x & 0x7fffffff), t = 1 / (1 + 0.2316419f * size);
    floats series = t * (0.127414796f + t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f))));
    // The floor keeps the tail from being denormal and slow.
    return larger(all(0), x) - size * series * exponential(larger(all(-50), -0.5f * x * x));
}

INLINE floats activate(floats x, long activation) {
    if (activation == GELU) return gelu(x);
    return activation == SILU ? x * sigmoid(x) : activation == RELU ? larger(all(0), x) : x;
}

// Multiplies one tile, and stores its sums in `out`.
void multiply(enum format format, const struct tile *tile);
