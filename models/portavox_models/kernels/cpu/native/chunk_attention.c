// Computes the attention of cache-aware streaming. It reads each key and value once, where it lies in the cache.
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdlib.h>

#include "vectors.h"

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
    // The floor is far below FP32's resolution, and keeps products with it from being denormal and slow.
    for (long j = 0; j < count; j++) scores[j] = scores[j] - top < -40 ? -40 : scores[j] - top;
    for (long j = 0; j < count; j += LANES) store(scores + j, count - j, exponential(load(scores + j, count - j)));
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

// query and out are [streams, queries, heads, size], cache [any, 2, heads, size], rows and valid [streams, keys],
// distances [heads, keys + queries - 1, size], and each bias [heads, size].
EXPORT long chunk_attention(const float *query, const float *cache, const long *rows, const bool *valid,
                            const float *distances, const float *key_bias, const float *distance_bias, float *out,
                            long streams, long queries, long keys, long heads, long size) {
    long dim = heads * size, failed = 0;
    float scale = 1 / sqrtf(size);
#pragma omp parallel reduction(| : failed)
    {
        struct block b = {.keys = keys, .size = size, .dim = dim, .frames = malloc(keys * sizeof(float *)),
                          .for_keys = malloc(QUERIES * (2 * size + keys) * sizeof(float))};
        failed = !b.frames || !b.for_keys;
#pragma omp for schedule(dynamic)
        for (long n = 0; n < streams * heads; n++) {
            if (failed) continue;
            long stream = n / heads, head = n % heads;
            b.for_distances = b.for_keys + QUERIES * size, b.scores = b.for_distances + QUERIES * size;
            for (long j = 0; j < keys; j++) {
                b.frames[j] = valid[stream * keys + j] ? cache + rows[stream * keys + j] * 2 * dim + head * size : NULL;
                // The rows are too far apart for the processor to foresee.
                for (long k = 0; b.frames[j] && k < size; k += 16)
                    __builtin_prefetch(b.frames[j] + k), __builtin_prefetch(b.frames[j] + dim + k);
            }
            for (long first = 0; first < queries; first += QUERIES) {
                long count = least(QUERIES, queries - first), at = (stream * queries + first) * dim + head * size;
                for (long i = 0; i < count; i++)
                    for (long k = 0; k < size; k++) {
                        b.for_keys[i * size + k] = (query[at + i * dim + k] + key_bias[head * size + k]) * scale;
                        b.for_distances[i * size + k] = (query[at + i * dim + k] + distance_bias[head * size + k]) * scale;
                    }
                b.distances = distances + (head * (keys + queries - 1) + queries - 1 - first) * size;
                // With a constant count, the compiler keeps the sums in registers.
                if (count == QUERIES) attend(&b, QUERIES, out + at);
                else if (count == 1) attend(&b, 1, out + at);
                else attend(&b, count, out + at);
            }
        }
        free(b.frames), free(b.for_keys);
    }
    return -failed;
}
