// Runs whole Conformer layers in INT8, with one team of threads and one allocation.
//
// The team alternates between products, which it divides by output, and the work between them, which it divides by
// row. That work ends by quantising the row for the next product, while it is still in the cache.
#include "conformer.h"

// Clips go through the layers in groups of up to this many rows for each thread, so that their temporaries stay in
// the cache. That is still so many that reading the weights again for each group costs no time.
enum { GROUP_ROWS_PER_THREAD = 128 };

static void self_attention(const struct group *g, const struct conformer_layer *layer, const void *context) {
    struct distances distances = *(const struct distances *)context;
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

static void convolution(const struct group *g, const struct conformer_layer *layer, const void *context) {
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

// Runs `count` layers of one size, each with its own distances. x and out are [rows, dim].
// `starts` has each clip's first row, and then the number of rows. No clip is empty.
EXPORT long conformer_layers(const struct conformer_layer *const *layers, const struct distances *const *distances,
                             long count, const float *x, float *out, const int64_t *starts, long clips) {
    long dim = layers[0]->before_first->size, longest = 0;
    for (long clip = 0; clip < clips; clip++) longest = most(longest, starts[clip + 1] - starts[clip]);
    long max_rows = most(longest, least(starts[clips], GROUP_ROWS_PER_THREAD * omp_get_max_threads()));
    long attention_bytes = attention_scratch_bytes(layers[0]->attend, longest);
    struct arena arena = {0};
    take_scratch(&arena, layers[0], max_rows, attention_bytes);
    if (!allocate(&arena)) return -1;
    struct scratch scratch = take_scratch(&arena, layers[0], max_rows, attention_bytes);
    memset(scratch.shares, 0, omp_get_max_threads() * sizeof(struct share));
#pragma omp parallel
    for (long first = 0, end = 0; first < clips; first = end) {
        while (end < clips && starts[end + 1] - starts[first] <= max_rows) end++;
        struct group group = {.starts = starts + first, .clips = end - first, .rows = starts[end] - starts[first],
                              .dim = dim, .scratch = scratch, .row = scratch.rows + omp_get_thread_num() * dim};
        long at = starts[first] * dim;
        for (long n = 0; n < count; n++)
            run_layer(&group, layers[n], self_attention, convolution, distances[n], (n ? out : x) + at, out + at,
                      n + 1 < count ? layers[n + 1] : NULL);
    }
    free(arena.memory);
    return 0;
}
