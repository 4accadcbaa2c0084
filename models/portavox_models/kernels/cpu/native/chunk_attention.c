// Computes the attention of cache-aware streaming. It reads each key and value once, where it lies in the cache.
#include <math.h>
#include <omp.h>

#include "kernels.h"

enum { QUERIES = 7 };  // that are scored together, each with its sum in a register

// One head of up to QUERIES queries. `frames` points at that head in each frame's key, or is NULL for no frame.
struct block {
    long keys, size, dim;
    const float **frames;
    const float *distances;           // [keys, size] for the first query. Each later query starts one row earlier
    float *for_keys, *for_distances;  // [QUERIES, size]: the queries with each bias, scaled
    float *scores;                    // [QUERIES, keys]
};

INLINE void score(const struct block *b, long queries) {
    for (long j = 0; j < b->keys; j++) {
        floats sums[QUERIES] = {0};
        for (long k = 0; b->frames[j] && k < b->size; k += LANES) {
            long left = b->size - k;
            floats key = load(b->frames[j] + k, left);
            UNROLLED for (long i = 0; i < queries; i++) {
                sums[i] += load(b->for_keys + i * b->size + k, left) * key;
                sums[i] += load(b->for_distances + i * b->size + k, left) *
                           load(b->distances + (j - i) * b->size + k, left);
            }
        }
        UNROLLED for (long i = 0; i < queries; i++) b->scores[i * b->keys + j] = b->frames[j] ? total(sums[i]) : -INFINITY;
    }
}

static void softmax(float *scores, long count) {
    float top = -INFINITY, sum = 0;
    for (long j = 0; j < count; j++) top = scores[j] > top ? scores[j] : top;
    for (long j = 0; j < count; j += LANES)
        store(scores + j, count - j, exponential(larger(all(SOFTMAX_FLOOR), load(scores + j, count - j) - top)));
    for (long j = 0; j < count; j++) sum += scores[j];
    for (long j = 0; j < count; j++) scores[j] /= sum;
}

INLINE void mix(const struct block *b, long queries, float *out) {
    for (long k = 0; k < b->size; k += LANES) {
        floats sums[QUERIES] = {0};
        for (long j = 0; j < b->keys; j++) {
            if (!b->frames[j]) continue;
            floats value = load(b->frames[j] + b->dim + k, b->size - k);
            UNROLLED for (long i = 0; i < queries; i++) sums[i] += b->scores[i * b->keys + j] * value;
        }
        UNROLLED for (long i = 0; i < queries; i++) store(out + i * b->dim + k, b->size - k, sums[i]);
    }
}

INLINE void attend(const struct block *b, long queries, float *out) {
    score(b, queries);
    for (long i = 0; i < queries; i++) softmax(b->scores + i * b->keys, b->keys);
    mix(b, queries, out);
}

static struct block take_block(struct arena *arena, const struct relative_attention *layer, long keys) {
    long query_bytes = QUERIES * layer->size * sizeof(float);
    struct block b = {.keys = keys, .size = layer->size, .dim = layer->heads * layer->size};
    b.frames = take(arena, keys * sizeof(float *));
    b.for_keys = take(arena, query_bytes);
    b.for_distances = take(arena, query_bytes);
    b.scores = take(arena, QUERIES * keys * sizeof(float));
    return b;
}

long chunk_attention_scratch_bytes(const struct relative_attention *layer, long keys) {
    struct arena arena = {0};
    take_block(&arena, layer, keys);
    return arena.used;
}

void attend_chunk_head(const struct relative_attention *layer, const struct key_cache *cache, long stream, long head,
                       const float *query, long query_stride, float *out, char *scratch) {
    struct block b = take_block(&(struct arena){scratch}, layer, cache->keys);
    long queries = cache->queries, size = b.size, column = head * size;
    float scale = 1 / sqrtf(size);
    for (long j = 0, at = stream * b.keys; j < b.keys; j++, at++) {
        b.frames[j] = cache->valid[at] ? cache->frames + cache->rows[at] * 2 * b.dim + column : NULL;
        // The rows are too far apart for the processor to foresee.
        for (long k = 0; b.frames[j] && k < size; k += 16) {
            __builtin_prefetch(b.frames[j] + k, 0, 2);
            __builtin_prefetch(b.frames[j] + b.dim + k, 0, 2);
        }
    }
    for (long first = 0; first < queries; first += QUERIES) {
        long count = least(QUERIES, queries - first), row = stream * queries + first;
        for (long i = 0; i < count; i++)
            for (long k = 0; k < size; k++) {
                float q = query[(row + i) * query_stride + column + k];
                b.for_keys[i * size + k] = (q + layer->key_bias[column + k]) * scale;
                b.for_distances[i * size + k] = (q + layer->distance_bias[column + k]) * scale;
            }
        b.distances = cache->distances + (head * (b.keys + queries - 1) + queries - 1 - first) * size;
        float *to = out + row * b.dim + column;
        // With a constant count, the compiler keeps the sums in registers.
        if (count == QUERIES) attend(&b, QUERIES, to);
        else if (count == 1) attend(&b, 1, to);
        else attend(&b, count, to);
    }
}

// query and out are [streams, queries, heads, size].
EXPORT long chunk_attention(const struct relative_attention *layer, const struct key_cache *cache, const float *query,
                            float *out, long streams) {
    long bytes = chunk_attention_scratch_bytes(layer, cache->keys);
    char *scratch = aligned_alloc(64, omp_get_max_threads() * bytes);
    if (!scratch) return -1;
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (long stream = 0; stream < streams; stream++)
        for (long head = 0; head < layer->heads; head++)
            attend_chunk_head(layer, cache, stream, head, query, layer->heads * layer->size, out,
                              scratch + omp_get_thread_num() * bytes);
    free(scratch);
    return 0;
}
