// Implements the operations that vectors.h declares, for AVX2 and AVX-512.
#pragma once
#include <immintrin.h>

#ifdef __AVX512BW__
#define V(operation) _mm512_##operation
typedef __m512i bits;
#else
#define V(operation) _mm256_##operation
typedef __m256i bits;
#endif

INLINE floats all(float x) { return V(set1_ps)(x); }
INLINE floats larger(floats a, floats b) { return V(max_ps)(a, b); }
INLINE floats smaller(floats a, floats b) { return V(min_ps)(a, b); }
INLINE floats swap_neighbours(floats x) { return V(permute_ps)(x, 0xb1); }
INLINE ints round_to_ints(floats x) { return (ints)V(cvtps_epi32)(x); }

INLINE void store_bytes(uint8_t *to, ints x) {
#ifdef __AVX512BW__
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((bits)x));
#else
    ints lowest = (ints)_mm256_shuffle_epi8((bits)x, _mm256_set1_epi32(0x0c080400));
    memcpy(to, (int32_t[]){lowest[0], lowest[4]}, LANES);
#endif
}

// Adds, lane by lane, the dot product of x and w. In INT8, x is unsigned and the sums are integers.
INLINE floats dot(enum format format, floats sum, lanes x, lanes w) {
    if (format == FP32) return sum + (floats)x * (floats)w;
    // In assembly, because around these intrinsics GCC copies every sum to another register and back.
    if (format == BF16) {
#ifdef __AVX512BF16__
        __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
        return sum;
#else
        return sum + (floats)(x << 16) * (floats)(w << 16) + (floats)(x & 0xffff0000) * (floats)(w & 0xffff0000);
#endif
    }
#if defined __AVX512VNNI__
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#elif defined __AVXVNNI__
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#else
    bits fours = V(madd_epi16)(V(maddubs_epi16)((bits)x, (bits)w), V(set1_epi16)(1));
    __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(fours));
#endif
    return sum;
}

INLINE void accumulate_tile(enum format format, int rows, struct tile t, floats sums[ROWS][VECTORS]) {
    for (long k = 0; k < t.depth; k++, t.x++, t.w += t.w_stride, t.ahead += t.ahead_stride) {
        lanes w[VECTORS];
        __builtin_prefetch(t.ahead, 0, 2);
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            w[j] = (lanes)V(loadu_ps)((const float *)t.w + j * LANES);
            __asm__("" : "+v"(w[j]));  // stops GCC from loading it again for each row
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            lanes x;  // otherwise GCC loads all rows' values up front, and runs out of registers
            __asm__ volatile("vpbroadcastd %1, %0" : "=v"(x) : "m"(t.x[i * t.x_stride]));
            UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = dot(format, sums[i][j], x, w[j]);
        }
    }
}

#undef V
