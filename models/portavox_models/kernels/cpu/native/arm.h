// Implements the operations that vectors.h declares, for NEON with dot products, and optionally i8mm and BF16.
#pragma once
#include <arm_neon.h>

// NEON's own maximum and minimum give NaN if either operand is, so these compare and select.
INLINE floats larger(floats a, floats b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE floats smaller(floats a, floats b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE floats all(float x) { return vdupq_n_f32(x); }
INLINE floats swap_neighbours(floats x) { return vrev64q_f32(x); }
INLINE ints round_to_ints(floats x) { return vcvtnq_s32_f32(x); }

INLINE void store_bytes(uint8_t *to, ints x) {
    uint8x16_t lowest = vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)vdupq_n_u32(0x0c080400));
    memcpy(to, &lowest, LANES);
}

// Adds, lane by lane, the dot product of x and w. In INT8 both are signed, and the sums are integers.
INLINE floats dot(enum format format, floats sum, lanes x, lanes w) {
    if (format == FP32) return sum + (floats)x * (floats)w;
    // In assembly, because around these intrinsics GCC copies every sum to another register and back.
    if (format == BF16) {
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
        __asm__ volatile("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(x), "w"(w));
        return sum;
#else
        return sum + (floats)(x << 16) * (floats)(w << 16) + (floats)(x & 0xffff0000) * (floats)(w & 0xffff0000);
#endif
    }
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}

INLINE lanes load_lanes(const lane *from) { return (lanes)(*(const unaligned_floats *)from); }

// Adds the product of some of the tile's rows, from `first` to `last`, one lane of depth at a time.
INLINE void accumulate_by_dots(enum format format, int first, int last, struct tile t, floats sums[ROWS][VECTORS]) {
    for (long k = 0; k < t.depth; k++, t.x++, t.w += t.w_stride, t.ahead += t.ahead_stride) {
        lanes w[VECTORS];
        __builtin_prefetch(t.ahead, 0, 2);
        UNROLLED for (int j = 0; j < VECTORS; j++) w[j] = load_lanes(t.w + j * LANES);
        UNROLLED for (int i = first; i < last; i++) {
            lanes x;  // otherwise GCC loads all rows' values up front, and runs out of registers
            __asm__ volatile("ld1r {%0.4s}, %1" : "=w"(x) : "Q"(t.x[i * t.x_stride]));
            UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = dot(format, sums[i][j], x, w[j]);
        }
    }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
// Adds the product of two rows and two columns, each two lanes deep, to a block of 2 x 2 sums.
INLINE floats multiply_block(enum format format, floats block, lanes rows, lanes columns) {
    if (format == INT8) __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(block) : "w"(rows), "w"(columns));
    else __asm__ volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(block) : "w"(rows), "w"(columns));
    return block;
}

// Turns two rows of four sums into two blocks of 2 x 2, or back again.
INLINE void transpose_pairs(int rows, floats sums[ROWS][VECTORS]) {
    UNROLLED for (int i = 0; i < rows; i += 2)
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            float64x2_t upper = (float64x2_t)sums[i][j], lower = (float64x2_t)sums[i + 1][j];
            sums[i][j] = (floats)vzip1q_f64(upper, lower), sums[i + 1][j] = (floats)vzip2q_f64(upper, lower);
        }
}

// Adds the product of an even number of rows over an even depth, with half as many multiplications as by dots.
INLINE void accumulate_by_blocks(enum format format, int rows, struct tile t, floats sums[ROWS][VECTORS]) {
    transpose_pairs(rows, sums);
    for (long k = 0; k < t.depth; k += 2, t.x += 2, t.w += 2 * t.w_stride, t.ahead += 2 * t.ahead_stride) {
        lanes x[ROWS / 2];
        __builtin_prefetch(t.ahead, 0, 2);
        __builtin_prefetch(t.ahead + t.ahead_stride, 0, 2);
        UNROLLED for (int i = 0; i < rows; i += 2)
            x[i / 2] = vcombine_u32(vld1_u32(t.x + i * t.x_stride), vld1_u32(t.x + (i + 1) * t.x_stride));
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            lanes near = load_lanes(t.w + j * LANES), far = load_lanes(t.w + t.w_stride + j * LANES);
            lanes left = vzip1q_u32(near, far), right = vzip2q_u32(near, far);
            UNROLLED for (int i = 0; i < rows; i += 2) {
                sums[i][j] = multiply_block(format, sums[i][j], x[i / 2], left);
                sums[i + 1][j] = multiply_block(format, sums[i + 1][j], x[i / 2], right);
            }
        }
    }
    transpose_pairs(rows, sums);
}
#endif

INLINE void accumulate_tile(enum format format, int rows, struct tile t, floats sums[ROWS][VECTORS]) {
#ifdef __ARM_FEATURE_MATMUL_INT8
    // In BF16 too, a block's sums have the same bits as those of two dots, so a row may take either path.
    if (format != FP32 && rows > 1) {
        int paired_rows = rows / 2 * 2;
        struct tile even = t, rest = t;
        even.depth = t.depth / 2 * 2;
        rest.depth -= even.depth, rest.x += even.depth, rest.w += even.depth * t.w_stride;
        accumulate_by_blocks(format, paired_rows, even, sums);
        accumulate_by_dots(format, 0, paired_rows, rest, sums);
        if (paired_rows < rows) accumulate_by_dots(format, paired_rows, rows, t, sums);
        return;
    }
#endif
    accumulate_by_dots(format, 0, rows, t, sums);
}
