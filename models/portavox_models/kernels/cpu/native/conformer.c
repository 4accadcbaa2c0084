// Runs whole Conformer layers in INT8, with one team of threads and one allocation.
//
// The team alternates between products, which it divides by output, and the work between them, which it divides by
// row. That work ends by quantising the row for the next product, while it is still in the cache.
#include <omp.h>

#include "kernels.h"

// Clips go through the layers in groups of up to this many rows for each thread, so that their temporaries stay in
// the cache. That is still so many that reading the weights again for each group costs no time.
enum { GROUP_ROWS_PER_THREAD = 128 };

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

static struct scratch take_scratch(struct arena *arena, const struct conformer_layer *layer, long rows, long frames) {
    long dim = layer->before_first->size, threads = omp_get_max_threads();
    long inner = most(layer->first->up->outputs, layer->last->up->outputs);
    long attention_bytes = attention_scratch_bytes(layer->attend, frames);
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

static void product(const struct group *g, const struct linear *layer, float *out, const struct linear *next) {
    team_product(layer, g->scratch.quantized, g->rows, out, next, g->scratch.shares);
}

static void quantize(const struct group *g, const float *x, const struct linear *next) {
#pragma omp for
    for (long row = 0; row < g->rows; row++) quantize_row(next, x + row * next->inputs, g->scratch.quantized, row);
}

// Adds the last module's output to x, which makes the new residual stream, and prepares the next module's input.
static void add_and_normalize(const struct group *g, const struct residual_norm *layer, const float *x,
                              const struct linear *next) {
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        long at = row * g->dim;
        add_and_normalize_row(layer, x + at, g->scratch.narrow + at, g->scratch.residual + at, g->row);
        quantize_row(next, g->row, g->scratch.quantized, row);
    }
}

// Each of the three modules reads `quantized`, and leaves its output in `narrow`.

static void feed_forward(const struct group *g, const struct feed_forward *module, const struct linear *next) {
    product(g, module->up, g->scratch.wide, module->down);
    quantize(g, g->scratch.wide, module->down);
    product(g, module->down, g->scratch.narrow, next);
}

static void self_attention(const struct group *g, const struct conformer_layer *layer, struct distances distances) {
    const struct scratch *s = &g->scratch;
    product(g, layer->qkv, s->wide, layer->attention_out);
#pragma omp for collapse(2) schedule(dynamic)
    for (long clip = 0; clip < g->clips; clip++)
        for (long head = 0; head < layer->attend->heads; head++) {
            long at = (g->starts[clip] - g->starts[0]) * g->dim, frames = g->starts[clip + 1] - g->starts[clip];
            attend_head(layer->attend, distances, s->wide + 3 * at, frames, head, s->narrow + at,
                        s->attention + omp_get_thread_num() * s->attention_bytes);
        }
    quantize(g, s->narrow, layer->attention_out);
    product(g, layer->attention_out, s->narrow, layer->expand);
}

static void convolution(const struct group *g, const struct conformer_layer *layer) {
    const struct scratch *s = &g->scratch;
    product(g, layer->expand, s->wide, layer->convolution_out);
#pragma omp for
    for (long row = 0; row < g->rows; row++) gate_row(s->wide + 2 * row * g->dim, g->dim, s->narrow + row * g->dim);
    const int64_t *clip = g->starts;
#pragma omp for schedule(static)
    for (long row = 0; row < g->rows; row++) {
        while (row >= clip[1] - g->starts[0]) clip++;
        long first = clip[0] - g->starts[0];
        struct image gated = {s->narrow + first * g->dim, 1, clip[1] - clip[0]};
        convolve_pixel(layer->depthwise, gated, 0, row - first, g->row);
        quantize_row(layer->convolution_out, g->row, s->quantized, row);
    }
    product(g, layer->convolution_out, s->narrow, layer->last->up);
}

// `out` may be x. The first weights of `next`, which may be NULL, are prefetched.
static void run_layer(const struct group *g, const struct conformer_layer *layer, struct distances distances,
                      const float *x, float *out, const struct conformer_layer *next) {
    const struct scratch *s = &g->scratch;
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        normalize_row(layer->before_first, x + row * g->dim, g->row);
        quantize_row(layer->first->up, g->row, s->quantized, row);
    }
    feed_forward(g, layer->first, layer->qkv);
    add_and_normalize(g, layer->after_first, x, layer->qkv);
    self_attention(g, layer, distances);
    add_and_normalize(g, layer->after_attention, s->residual, layer->expand);
    convolution(g, layer);
    add_and_normalize(g, layer->after_convolution, s->residual, layer->last->up);
    feed_forward(g, layer->last, next ? next->first->up : NULL);
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        long at = row * g->dim;
        add_and_normalize_row(layer->after_last, s->residual + at, s->narrow + at, g->row, out + at);
    }
}

// Runs `count` layers of one size, each with its own distances. x and out are [rows, dim].
// `starts` has each clip's first row, and then the number of rows. No clip is empty.
EXPORT long conformer_layers(const struct conformer_layer *const *layers, const struct distances *const *distances,
                             long count, const float *x, float *out, const int64_t *starts, long clips) {
    long dim = layers[0]->before_first->size, longest = 0;
    for (long clip = 0; clip < clips; clip++) longest = most(longest, starts[clip + 1] - starts[clip]);
    long max_rows = most(longest, least(starts[clips], GROUP_ROWS_PER_THREAD * omp_get_max_threads()));
    struct arena arena = {0};
    take_scratch(&arena, layers[0], max_rows, longest);
    if (!allocate(&arena)) return -1;
    struct scratch scratch = take_scratch(&arena, layers[0], max_rows, longest);
    memset(scratch.shares, 0, omp_get_max_threads() * sizeof(struct share));
#pragma omp parallel
    for (long first = 0, end = 0; first < clips; first = end) {
        while (end < clips && starts[end + 1] - starts[first] <= max_rows) end++;
        struct group group = {.starts = starts + first, .clips = end - first, .rows = starts[end] - starts[first],
                              .dim = dim, .scratch = scratch, .row = scratch.rows + omp_get_thread_num() * dim};
        long at = starts[first] * dim;
        for (long n = 0; n < count; n++)
            run_layer(&group, layers[n], *distances[n], (n ? out : x) + at, out + at,
                      n + 1 < count ? layers[n + 1] : NULL);
    }
    free(arena.memory);
    return 0;
}
