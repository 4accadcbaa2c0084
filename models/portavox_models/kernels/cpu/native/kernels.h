// Declares the layers, and the pieces of work that single kernels share with fused ones. Both call the very same
// functions, which is why they give the same bits.
//
// Python builds each layer's struct with `Struct`, so every field there is a long, a double or a pointer.
#pragma once
#include <stdbool.h>
#include <stdlib.h>

#include "vectors.h"

// ---- Scratch memory ----

// Hands out consecutive pieces of one allocation. While `memory` is NULL it only adds up their sizes.
struct arena { char *memory; long used; };

INLINE void *take(struct arena *arena, long bytes) {
    long at = arena->used;
    arena->used += parts(bytes, 64) * 64;
    return arena->memory ? arena->memory + at : NULL;
}

// Allocates as much as has been added up, and starts again. Returns whether there was enough memory.
INLINE bool allocate(struct arena *arena) {
    *arena = (struct arena){aligned_alloc(64, arena->used), 0};
    return arena->memory;
}

// ---- product.c ----

// A linear layer, or several `matrices` of one size that share the rows equally.
struct linear {
    long format, matrices, inputs, outputs, activation;
    const lane *panels;  // [matrices, outputs / COLUMNS, depth, COLUMNS]
    const float *bias;  // may be NULL. This, and each matrix's `scales` and `sums`, are padded to whole panels
    const float *smoothing;  // a factor for each input. This and the rest are for INT8 only
    const float *scales;
    const int32_t *sums;
};

struct grid { float step; int32_t zero; };  // a quantised value is (byte - zero) * step

// A product's input, in its layer's format. Rows are `stride` lanes apart, and in INT8 each has a grid.
struct operand { lane *x; long stride; struct grid *grids; };

struct share { long taken; } __attribute__((aligned(64)));  // how many of one thread's work items are claimed

// Returns room for the quantised rows of any layer with up to this many inputs.
struct operand take_operand(struct arena *arena, long rows, long inputs);

// Quantises x as one row of the layer's input.
void quantize_row(const struct linear *layer, const float *x, struct operand to, long row);

// out = activation(input @ weight.T + bias). Every thread of a team calls this, and returns when all are done.
// `shares` has a zero for each thread, and has so again by the team's next barrier.
// The first weights of `next`, which may be NULL, are prefetched.
void team_product(const struct linear *layer, struct operand input, long rows, float *out, const struct linear *next,
                  struct share *shares);

// ---- norm.c ----

struct norm { long size; const float *weight, *bias; double eps; };
struct residual_norm { const struct norm *norm; double step; };

void normalize_row(const struct norm *layer, const float *x, float *out);

// sum = x + step * update, and normal = LayerNorm(sum). `sum` may be x.
void add_and_normalize_row(const struct residual_norm *layer, const float *x, const float *update, float *sum,
                           float *normal);

// Applies SiLU. `out` may be x.
void silu_row(const float *x, long size, float *out);

// ---- convolution.c ----

struct axis { long taps, stride, padding; };

// A convolution in which each channel reads one input: its own, or the only one.
struct depthwise {
    long inputs, channels, activation;
    const struct axis *down, *across;
    const float *weight;  // [taps down, taps across, channels]
    const float *bias;
};

struct image { const float *pixels; long height, width; };  // [height, width, inputs]

// Computes every channel at one position of the output.
void convolve_pixel(const struct depthwise *layer, struct image x, long down, long across, float *out);

// Computes GLU: the first `size` values of x times the sigmoid of the next.
void gate_row(const float *x, long size, float *out);

// ---- attention.c ----

struct relative_attention {
    long heads, size;
    const float *key_bias, *distance_bias;  // [heads, size]
};

// Projected distances, [heads * size, columns], in rows that are `pitch` apart. Column `zero` + n is for distance -n.
struct distances { const void *table; long format, pitch, zero; };

// Returns the bytes of scratch memory that `attend_head` needs for up to this many frames.
long attention_scratch_bytes(const struct relative_attention *layer, long frames);

// Computes one head of one clip. qkv is [frames, 3, heads, size], and out [frames, heads, size].
void attend_head(const struct relative_attention *layer, struct distances distances, const float *qkv, long frames,
                 long head, float *out, char *scratch);

// ---- chunk_attention.c ----

// One layer's keys and values of some streams, as `ChunkAttention` describes them.
struct key_cache {
    long queries, keys;  // of each stream
    float *frames;  // [any, 2, heads, size]
    const int64_t *rows;  // [streams, keys]
    const bool *valid;  // [streams, keys]
    const float *distances;  // [heads, keys + queries - 1, size]
};

long chunk_attention_scratch_bytes(const struct relative_attention *layer, long keys);

// Computes one head of one stream. query and out have a row for each query of every stream.
void attend_chunk_head(const struct relative_attention *layer, const struct key_cache *cache, long stream, long head,
                       const float *query, long query_stride, float *out, char *scratch);

// ---- search.c ----

// Applies an LSTM's gates, [4, size], to one row. `new_cell` may be `cell`.
void lstm_row(const float *gates, const float *cell, long size, float *hidden, float *new_cell);

struct choice { long label, duration; float logprob; };

// Chooses from one row of logits, as `BestLabel` describes. `bonus` and `bias` may be NULL.
struct choice choose_label(const float *logits, long outputs, long labels, const float *bonus, const float *bias);

// The search's rules, as the tables that `Advance` describes.
struct rules {
    long max_window, kind_count, duration_count;
    const int64_t *kinds, *skips, *moves;
};

struct move { int64_t frames, symbols; };  // how far to move, and the new count of tokens at one frame

// Returns the move after a label at this offset in the window, where `symbols` tokens came before it.
struct move find_move(const struct rules *rules, long symbols, long offset, long label, long duration);
