// The parts of a fused Conformer layer that whole clips (conformer.c) and streams (chunk_layers.c) share.
#pragma once
#include <omp.h>

#include "kernels.h"

struct feed_forward { const struct linear *up, *down; };

// `ConformerLayerParts` describes these.
struct conformer_layer {
    const struct norm *before_first;
    const struct feed_forward *first;
    const struct residual_norm *after_first;
    const struct linear *qkv;
    const struct relative_attention *attend;
    const struct linear *attention_out;
    const struct residual_norm *after_attention;
    const struct linear *expand;
    const struct depthwise *depthwise;
    const struct linear *convolution_out;
    const struct residual_norm *after_convolution;
    const struct feed_forward *last;
    const struct residual_norm *after_last;
};

// The temporaries of one group of clips.
struct scratch {
    struct operand quantized;  // the next product's input
    float *residual, *narrow;  // [rows, dim]
    float *wide;  // [rows, the most outputs of any product]
    float *rows;  // [threads, dim]
    char *attention;  // [threads, attention_bytes]
    long attention_bytes;
    struct share *shares;  // [threads]
};

// One thread's view of a group of clips. Clip n has the rows from starts[n] - starts[0] up to the next clip's.
struct group {
    const int64_t *starts;
    long clips, rows, dim;
    struct scratch scratch;
    float *row;  // this thread's own
};

static inline struct scratch take_scratch(struct arena *arena, const struct conformer_layer *layer, long rows,
                                          long attention_bytes) {
    long dim = layer->before_first->size, threads = omp_get_max_threads();
    long inner = most(layer->first->up->outputs, layer->last->up->outputs);
    return (struct scratch){
        .quantized = take_operand(arena, rows, most(dim, inner)),
        .residual = take(arena, rows * dim * sizeof(float)),
        .narrow = take(arena, rows * dim * sizeof(float)),
        .wide = take(arena, rows * most(3 * dim, inner) * sizeof(float)),
        .rows = take(arena, threads * dim * sizeof(float)),
        .attention = take(arena, threads * attention_bytes),
        .attention_bytes = attention_bytes,
        .shares = take(arena, threads * sizeof(struct share)),
    };
}

static inline void product(const struct group *g, const struct linear *layer, float *out, const struct linear *next) {
    team_product(layer, g->scratch.quantized, g->rows, out, next, g->scratch.shares);
}

static inline void quantize(const struct group *g, const float *x, const struct linear *next) {
#pragma omp for
    for (long row = 0; row < g->rows; row++) quantize_row(next, x + row * next->inputs, g->scratch.quantized, row);
}

// Adds the last module's output to x, which makes the new residual stream, and prepares the next module's input.
static inline void add_and_normalize(const struct group *g, const struct residual_norm *layer, const float *x,
                                     const struct linear *next) {
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        long at = row * g->dim;
        add_and_normalize_row(layer, x + at, g->scratch.narrow + at, g->scratch.residual + at, g->row);
        quantize_row(next, g->row, g->scratch.quantized, row);
    }
}

// Each of the three modules reads `quantized`, and leaves its output in `narrow`.

static inline void feed_forward(const struct group *g, const struct feed_forward *module, const struct linear *next) {
    product(g, module->up, g->scratch.wide, module->down);
    quantize(g, g->scratch.wide, module->down);
    product(g, module->down, g->scratch.narrow, next);
}

// The other two modules mix frames, so they differ between clips and streams. Both are given the same `context`.
typedef void module(const struct group *g, const struct conformer_layer *layer, const void *context);

// `out` may be x. The first weights of `next`, which may be NULL, are prefetched.
static inline void run_layer(const struct group *g, const struct conformer_layer *layer, module *self_attention,
                             module *convolution, const void *context, const float *x, float *out,
                             const struct conformer_layer *next) {
    const struct scratch *s = &g->scratch;
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        normalize_row(layer->before_first, x + row * g->dim, g->row);
        quantize_row(layer->first->up, g->row, s->quantized, row);
    }
    feed_forward(g, layer->first, layer->qkv);
    add_and_normalize(g, layer->after_first, x, layer->qkv);
    self_attention(g, layer, context);
    add_and_normalize(g, layer->after_attention, s->residual, layer->expand);
    convolution(g, layer, context);
    add_and_normalize(g, layer->after_convolution, s->residual, layer->last->up);
    feed_forward(g, layer->last, next ? next->first->up : NULL);
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        long at = row * g->dim;
        add_and_normalize_row(layer->after_last, s->residual + at, s->narrow + at, g->row, out + at);
    }
}
