// Computes scaled dot-product attention: in tiles for an encoder's many queries, and key by key for a decoder's few.
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdlib.h>

#include "vectors.h"

// The sizes of one call, and how many elements apart each operand's clips, heads and frames are.
struct strides { long batch, head, frame; };
struct layout { long batch, heads, queries, keys, size; struct strides query, key, value; };

INLINE long offset(const struct layout *l, struct strides s, long head, long frame) {
    return head / l->heads * s.batch + head % l->heads * s.head + frame * s.frame;
}

// The result is [batch, queries, heads, size].
INLINE float *result(const struct layout *l, float *out, long head, long query) {
    return out + ((head / l->heads * l->queries + query) * l->heads + head % l->heads) * l->size;
}

// Fills the scores past `count` with minus infinity, up to `room`, which is whole vectors. Returns the highest.
INLINE float padded_peak(float *scores, long count, long room) {
    floats peaks[2] = {all(-INFINITY), all(-INFINITY)};  // two, so that neither waits for the other
    for (long j = count; j < room; j++) scores[j] = -INFINITY;
    for (long j = 0; j < room; j += 2 * LANES) {
        peaks[0] = larger(peaks[0], load(scores + j, LANES));
        peaks[1] = larger(peaks[1], load(scores + least(j + LANES, room - LANES), LANES));
    }
    return highest(larger(peaks[0], peaks[1]));
}

// Replaces scores by exp(scale * (score - the highest)), and returns their sum.
INLINE float exponentiate(float *scores, long count, long room, float scale) {
    floats sum = all(0);
    float top = padded_peak(scores, count, room);
    for (long j = 0; j < room; j += LANES) {
        floats weight = exponential(larger(all(SOFTMAX_FLOOR), (load(scores + j, LANES) - top) * scale));
        store(scores + j, LANES, weight);
        sum += weight;
    }
    return total(sum);
}

// Rounds two vectors to BF16, and puts one element of each into every lane.
INLINE floats paired(floats low, floats high) {
    return (floats)(((lanes)low + 0x8000) >> 16 | (((lanes)high + 0x8000) & 0xffff0000));
}

// 2^x for x <= 0 to within 1e-4, which is finer than BF16. Adding 1.5 * 2^23 leaves round(x) in the lowest bits.
INLINE floats rough_power_of_two(floats x) {
    const float rounder = 0x1.8p23f + 127;
    x = larger(all(-58), x);
    floats rounded = x + rounder, r = x - (rounded - rounder);
    return (0.99992807f + r * (0.69326099f + r * (0.24261112f + r * 0.05517167f))) * (floats)((lanes)rounded << 23);
}

// Does the same as `exponentiate`, but leaves the weights in BF16, paired as by `to_lanes`.
INLINE float exponentiate_to_bf16(float *scores, long count, long room, float scale) {
    floats sum = all(0);
    float factor = scale * 1.44269504f, top = padded_peak(scores, count, room);
    for (long j = 0; j < room; j += 2 * LANES) {
        floats low = rough_power_of_two((load(scores + j, LANES) - top) * factor);
        floats high = rough_power_of_two((load(scores + j + LANES, LANES) - top) * factor);
        store(scores + j / 2, LANES, paired(low, high));
        sum += low + high;
    }
    return total(sum);
}

// Returns how many lanes `count` elements take: whole vectors, which in BF16 hold twice as many.
INLINE long depth_of(enum format format, long count) { return parts(count, format == BF16 ? 2 * LANES : LANES) * LANES; }

// Writes a row as `depth_of` lanes. In BF16, element i of one vector shares a lane with element i of the next.
INLINE void to_lanes(enum format format, const float *row, long count, float *to) {
    for (long k = 0; k < count; k += LANES, to += LANES) {
        floats x = load(row + k, count - k);
        if (format == BF16) {
            k += LANES;
            x = paired(x, k < count ? load(row + k, count - k) : all(0));
        }
        store(to, LANES, x);
    }
}

// One thread's memory. Keys and values are panels of [depth, COLUMNS], and the rest are ROWS rows.
struct scratch { float *keys, *values, *queries, *scores; long size_depth, keys_depth, keys_room, scores_stride; };

static void pack_head(enum format format, const struct layout *l, const float *key, const float *value, long head,
                      const struct scratch *s) {
    for (long j = 0; j < l->keys; j++) {
        float *column = s->keys + j / COLUMNS * COLUMNS * s->size_depth + j % COLUMNS;
        to_lanes(format, key + offset(l, l->key, head, j), l->size, s->queries);
        for (long k = 0; k < s->size_depth; k++) memcpy(column + k * COLUMNS, s->queries + k, sizeof(lane));
    }
    // The values' lanes pair the same keys as `to_lanes` does in a row of weights.
    for (long depth = 0; depth < s->keys_depth; depth++) {
        long j = format == BF16 ? depth + depth / LANES * LANES : depth;
        for (long k = 0; k < l->size; k += LANES) {
            floats x[2] = {0};
            for (long i = 0; i < (format == BF16 ? 2 : 1) && j + i * LANES < l->keys; i++)
                x[i] = load(value + offset(l, l->value, head, j + i * LANES) + k, l->size - k);
            float *to = s->values + (k / COLUMNS * s->keys_depth + depth) * COLUMNS + k % COLUMNS;
            store(to, LANES, format == BF16 ? paired(x[0], x[1]) : x[0]);
        }
    }
}

static void attend_tile(enum format format, const struct layout *l, const float *query, float *out, long head,
                        long first, const struct scratch *s) {
    long rows = least(ROWS, l->queries - first);
    float totals[ROWS], sums[ROWS][COLUMNS] __attribute__((aligned(64)));
    for (long i = 0; i < rows; i++)
        to_lanes(format, query + offset(l, l->query, head, first + i), l->size, s->queries + i * s->size_depth);
    for (long j = 0; j < s->keys_room; j += COLUMNS)
        multiply(format, &(struct tile){rows, s->size_depth, (lane *)s->queries, s->size_depth,
                                        (lane *)s->keys + j * s->size_depth, COLUMNS, s->scores + j, s->scores_stride,
                                        (lane *)s->queries, 0});
    for (long i = 0; i < rows; i++) {
        float *scores = s->scores + i * s->scores_stride, scale = 1 / sqrtf(l->size);
        totals[i] = format == BF16 ? exponentiate_to_bf16(scores, l->keys, s->keys_room, scale)
                                   : exponentiate(scores, l->keys, s->keys_room, scale);
    }
    for (long column = 0; column < l->size; column += COLUMNS) {
        multiply(format, &(struct tile){rows, s->keys_depth, (lane *)s->scores, s->scores_stride,
                                        (lane *)s->values + column * s->keys_depth, COLUMNS, sums[0], COLUMNS,
                                        (lane *)s->queries, 0});
        for (long i = 0; i < rows; i++)
            for (long k = column; k < least(column + COLUMNS, l->size); k += LANES)
                store(result(l, out, head, first + i) + k, l->size - k, load(sums[i] + k - column, LANES) / totals[i]);
    }
}

// Attends to every key. The operands are FP32, and both products are computed in `format`, BF16 or FP32.
EXPORT long tiled_attention(long format, const struct layout *l, const float *query, const float *key,
                            const float *value, float *out) {
    long keys_room = parts(l->keys, COLUMNS) * COLUMNS, heads = l->batch * l->heads, taken = 0, failed = 0;
    // With more threads than heads, each head's queries are shared out too.
    long tiles = parts(l->queries, ROWS), shares = least(tiles, parts(4 * omp_get_max_threads(), heads));
    struct scratch s = {.size_depth = depth_of(format, l->size), .keys_depth = depth_of(format, l->keys),
                        .keys_room = keys_room, .scores_stride = keys_room + 16};  // a line more avoids set conflicts
    long keys = keys_room * s.size_depth, values = parts(l->size, COLUMNS) * COLUMNS * s.keys_depth;
    long scores = ROWS * s.scores_stride, bytes = parts(keys + values + scores + ROWS * s.size_depth, 16) * 64;
#pragma omp parallel firstprivate(s) reduction(| : failed)
    if ((s.keys = aligned_alloc(64, bytes))) {
        memset(s.keys, 0, bytes);
        s.values = s.keys + keys, s.scores = s.values + values, s.queries = s.scores + scores;
        for (long n, packed = -1; (n = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED)) < heads * shares;) {
            long head = n / shares, share = n % shares;
            if (head != packed) pack_head(format, l, key, value, packed = head, &s);
            for (long tile = tiles * share / shares; tile < tiles * (share + 1) / shares; tile++)
                attend_tile(format, l, query, out, head, tile * ROWS, &s);
        }
        free(s.keys);
    } else failed = 1;
    return -failed;
}

INLINE void attend_one(enum format format, const struct layout *l, const float *query, const void *key,
                       const void *value, const bool *mask, float *out, long head, float *scores) {
    long size = l->size, keys_at = offset(l, l->key, head, 0), values_at = offset(l, l->value, head, 0);
    for (long j = 0; j < l->keys; j++) {
        floats sum = all(0);
        for (long k = 0; k < size; k += LANES)
            sum += load(query + k, size - k) * load_as(format, key, keys_at + j * l->key.frame + k, size - k);
        scores[j] = mask && !mask[j] ? -INFINITY : total(sum);
    }
    // Masked keys at the end are left out altogether, so that a row has the same bits in any batch.
    long keys = l->keys;
    while (mask && keys > 1 && !mask[keys - 1]) keys--;
    float sum = exponentiate(scores, keys, parts(keys, LANES) * LANES, 1 / sqrtf(size));
    for (long column = 0; column < size; column += COLUMNS) {
        floats sums[VECTORS] = {0};
        for (long j = 0; j < keys; j++)
            UNROLLED for (long i = 0; i < VECTORS; i++) {
                long k = column + i * LANES;
                if (k < size) sums[i] += scores[j] * load_as(format, value, values_at + j * l->value.frame + k, size - k);
            }
        UNROLLED for (long i = 0; i < VECTORS; i++)
            if (column + i * LANES < size) store(out + column + i * LANES, size - column - i * LANES, sums[i] / sum);
    }
}

// Reads keys and values where they are, in `format`. `mask` is [batch, queries, keys], or NULL.
EXPORT long cached_attention(long format, const struct layout *l, const float *query, const void *key,
                             const void *value, const bool *mask, float *out) {
    long room = parts(l->keys, 16) * 16;
    float *memory = aligned_alloc(64, omp_get_max_threads() * room * sizeof(float));
    if (!memory) return -1;
#pragma omp parallel for schedule(dynamic)
    for (long head = 0; head < l->batch * l->heads; head++)
        for (long i = 0; i < l->queries; i++) {
            const float *own = query + offset(l, l->query, head, i);
            const bool *allowed = mask ? mask + (head / l->heads * l->queries + i) * l->keys : NULL;
            float *to = result(l, out, head, i), *scores = memory + omp_get_thread_num() * room;
            if (format == BF16) attend_one(BF16, l, own, key, value, allowed, to, head, scores);
            else attend_one(FP32, l, own, key, value, allowed, to, head, scores);
        }
    free(memory);
    return 0;
}
