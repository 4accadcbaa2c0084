// Computes attention with relative positions, a few queries at a time, so that no matrix of scores is ever stored.
#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "vectors.h"

// Holds one thread's copy of one head. Each matrix row is padded with zeros to `columns`, a whole number of tiles.
struct matrix { float *at; long columns; };
struct head { struct matrix keys, distances, values, queries, scores, band, sums; };

// Lays the matrices out in `memory` and returns how many floats they take. Given NULL, it only counts them.
static long lay_out(struct head *h, float *memory, long frames, long size) {
    long used = 0;
    struct matrix *matrices[] = {&h->keys, &h->distances, &h->values, &h->queries, &h->scores, &h->band, &h->sums};
    long shapes[][2] = {{size, frames}, {size, 2 * frames + COLUMNS}, {frames, size}, {2 * ROWS, size},
                        {ROWS, frames}, {ROWS, frames + ROWS},       {ROWS, size}};
    for (int i = 0; i < 7; i++) {
        long columns = parts(shapes[i][1], COLUMNS) * COLUMNS + 16;  // an extra cache line avoids set conflicts
        *matrices[i] = (struct matrix){memory ? memory + used : NULL, columns};
        used += shapes[i][0] * columns;
    }
    return used;
}

INLINE float *row(struct matrix m, long i) { return m.at + i * m.columns; }
INLINE struct matrix from(struct matrix m, long i, long j) { return (struct matrix){row(m, i) + j, m.columns}; }

// out = x @ w, for x of [rows, depth] and w of [depth, columns].
static void product(struct matrix x, struct matrix w, struct matrix out, long rows, long depth, long columns) {
    for (long j = 0; j < columns; j += COLUMNS)
        multiply(FP32, &(struct tile){rows, depth, (lane *)x.at, x.columns, (lane *)w.at + j, w.columns, out.at + j,
                                      out.columns, (lane *)x.at, 0});
}

// scores = exp(scores + more - their maximum). Returns their sum.
static float soften(float *scores, const float *more, long count) {
    floats peak = all(-INFINITY), sum = all(0);
    for (long j = 0; j < count; j += LANES) store(scores + j, LANES, load(scores + j, LANES) + load(more + j, LANES));
    for (long j = count; j % LANES; j++) scores[j] = -INFINITY;
    for (long j = 0; j < count; j += LANES) peak = larger(peak, load(scores + j, LANES));
    float top = highest(peak);
    for (long j = 0; j < count; j += LANES) {
        // The floor is far below FP32's resolution, and keeps products with it from being denormal and slow.
        floats weight = exponential(larger(all(-40), load(scores + j, LANES) - top));
        store(scores + j, LANES, weight);
        sum += weight;
    }
    return total(sum);
}

// qkv is [batch, frames, 3, heads, size], each bias [heads, size], and out [batch, frames, heads, size].
// distances is [heads, size, 2 * frames - 1], whose rows are `pitch` apart.
EXPORT long relative_attention(const float *qkv, const float *distances, long pitch, const float *key_bias,
                               const float *distance_bias, float *out, long batch, long frames, long heads, long size) {
    struct head h;
    long dim = heads * size, room = lay_out(&h, NULL, frames, size);
    long threads = least(omp_get_max_threads(), batch * heads), taken = 0;
    float *memory = aligned_alloc(64, threads * room * sizeof(float)), scale = 1 / sqrtf(size);
    if (!memory) return -1;
#pragma omp parallel private(h)
    if (omp_get_thread_num() < threads) {
        lay_out(&h, memset(memory + omp_get_thread_num() * room, 0, room * sizeof(float)), frames, size);
        for (long n; (n = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED)) < batch * heads;) {
            long head = n % heads * size;
            const float *query = qkv + n / heads * frames * 3 * dim + head, *key = query + dim, *value = key + dim;
            for (long j = 0; j < frames; j++) {
                for (long k = 0; k < size; k++) row(h.keys, k)[j] = key[j * 3 * dim + k];
                memcpy(row(h.values, j), value + j * 3 * dim, size * sizeof(float));
            }
            for (long k = 0; k < size; k++)
                memcpy(row(h.distances, k), distances + (head + k) * pitch, (2 * frames - 1) * sizeof(float));
            for (long first = 0; first < frames; first += ROWS) {
                long rows = least(ROWS, frames - first);
                for (long i = 0; i < rows; i++)
                    for (long k = 0; k < size; k++) {
                        float q = query[(first + i) * 3 * dim + k];
                        row(h.queries, i)[k] = (q + key_bias[head + k]) * scale;
                        row(h.queries, ROWS + i)[k] = (q + distance_bias[head + k]) * scale;
                    }
                product(h.queries, h.keys, h.scores, rows, size, frames);
                // Query i needs the distances from frames - 1 - i on, so each row starts one column earlier.
                product(from(h.queries, ROWS, 0), from(h.distances, 0, frames - first - rows), h.band, rows, size,
                        frames + rows - 1);
                float totals[ROWS];
                for (long i = 0; i < rows; i++) totals[i] = soften(row(h.scores, i), row(h.band, i) + rows - 1 - i, frames);
                product(h.scores, h.values, h.sums, rows, frames, size);
                for (long i = 0; i < rows; i++) {
                    float *to = out + (n / heads * frames + first + i) * dim + head, share = 1 / totals[i];
                    for (long k = 0; k < size; k++) to[k] = row(h.sums, i)[k] * share;
                }
            }
        }
    }
    free(memory);
    return 0;
}
