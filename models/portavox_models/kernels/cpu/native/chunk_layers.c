// Runs a streaming Conformer's layers in INT8 on one chunk of each stream, as `ChunkEncoder` does kernel by kernel.
#include "conformer.h"

// One layer, with its caches of these streams.
struct chunk_layer {
    const struct conformer_layer *layer;
    const struct norm *convolution_norm;  // with a SiLU, after the depthwise convolution. May be NULL
    const struct key_cache *keys;
    float *inputs;  // [any, 2 * dim]: the convolution's
    const int64_t *input_rows;  // [streams, input_frames], of which the last are the chunk's
    long input_frames;
};

static void self_attention(const struct group *g, const struct conformer_layer *layer, const void *context) {
    const struct scratch *s = &g->scratch;
    const struct key_cache *cache = ((const struct chunk_layer *)context)->keys;
    product(g, layer->qkv, s->wide, layer->attention_out);
#pragma omp for
    for (long row = 0; row < g->rows; row++) {
        long to = cache->rows[(row / cache->queries + 1) * cache->keys - cache->queries + row % cache->queries];
        memcpy(cache->frames + to * 2 * g->dim, s->wide + (3 * row + 1) * g->dim, 2 * g->dim * sizeof(float));
    }
#pragma omp for collapse(2) schedule(dynamic)
    for (long stream = 0; stream < g->clips; stream++)
        for (long head = 0; head < layer->attend->heads; head++)
            attend_chunk_head(layer->attend, cache, stream, head, s->wide, 3 * g->dim, s->narrow,
                              s->attention + omp_get_thread_num() * s->attention_bytes);
    quantize(g, s->narrow, layer->attention_out);
    product(g, layer->attention_out, s->narrow, layer->expand);
}

static void convolution(const struct group *g, const struct conformer_layer *layer, const void *context) {
    const struct scratch *s = &g->scratch;
    const struct chunk_layer *c = context;
    long dim = g->dim, frames = c->keys->queries, past = c->input_frames - frames;
    float *gated = (float *)(s->attention + omp_get_thread_num() * s->attention_bytes);
    product(g, layer->expand, s->wide, layer->convolution_out);
#pragma omp for
    for (long stream = 0; stream < g->clips; stream++) {
        const int64_t *rows = c->input_rows + stream * c->input_frames;
        for (long i = 0; i < frames; i++)
            memcpy(c->inputs + rows[past + i] * 2 * dim, s->wide + (stream * frames + i) * 2 * dim, 2 * dim * sizeof(float));
        for (long i = 0; i < c->input_frames; i++) gate_row(c->inputs + rows[i] * 2 * dim, dim, gated + i * dim);
        for (long i = 0; i < frames; i++) {
            long row = stream * frames + i;
            float *convolved = s->narrow + row * dim;
            convolve_pixel(layer->depthwise, (struct image){gated, 1, c->input_frames}, 0, past + i, convolved);
            if (c->convolution_norm) {
                normalize_row(c->convolution_norm, convolved, g->row);
                silu_row(g->row, dim, convolved);
            }
            quantize_row(layer->convolution_out, convolved, s->quantized, row);
        }
    }
    product(g, layer->convolution_out, s->narrow, layer->last->up);
}

// Runs `count` layers of one size. x and out are [streams, frames, dim].
EXPORT long chunk_layers(const struct chunk_layer *const *layers, long count, const float *x, float *out, long streams) {
    const struct chunk_layer *first = layers[0];
    long dim = first->layer->before_first->size, rows = streams * first->keys->queries;
    // Each thread's scratch for attention also holds a stream's gated inputs.
    long thread_bytes = most(chunk_attention_scratch_bytes(first->layer->attend, first->keys->keys),
                             parts(first->input_frames * dim * sizeof(float), 64) * 64);
    struct arena arena = {0};
    take_scratch(&arena, first->layer, rows, thread_bytes);
    if (!allocate(&arena)) return -1;
    struct scratch scratch = take_scratch(&arena, first->layer, rows, thread_bytes);
    memset(scratch.shares, 0, omp_get_max_threads() * sizeof(struct share));
#pragma omp parallel
    {
        struct group group = {.clips = streams, .rows = rows, .dim = dim, .scratch = scratch,
                              .row = scratch.rows + omp_get_thread_num() * dim};
        for (long n = 0; n < count; n++)
            run_layer(&group, layers[n]->layer, self_attention, convolution, layers[n], n ? out : x, out,
                      n + 1 < count ? layers[n + 1]->layer : NULL);
    }
    free(arena.memory);
    return 0;
}
