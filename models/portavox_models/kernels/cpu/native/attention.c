// Computes attention with relative positions, a few queries at a time, so that no matrix of scores is ever stored.
#include <math.h>
#include <omp.h>

#include "kernels.h"

enum { ROWS_AHEAD = 4 };  // are prefetched while a head is copied, since the processor does not foresee them

struct matrix { float *at; long stride; };

// One thread's copy of one head. Keys and distances are transposed: each is a column.
struct head { struct matrix keys, distances, values, queries, scores, band, sums; };

// Rows have room for a vector past their last column, and are an odd number of cache lines to avoid set conflicts.
static struct matrix take_matrix(struct arena *arena, long rows, long columns) {
    long stride = (parts(columns + LANES, 16) | 1) * 16;
    return (struct matrix){take(arena, rows * stride * sizeof(float)), stride};
}

static struct head take_head(struct arena *arena, long frames, long size) {
    return (struct head){
        .keys = take_matrix(arena, size, frames),
        .distances = take_matrix(arena, size, 2 * frames - 1),
        .values = take_matrix(arena, frames, size),
        .queries = take_matrix(arena, 2 * ROWS, size),  // with the keys' bias, and then with the distances'
        .scores = take_matrix(arena, ROWS, frames),
        .band = take_matrix(arena, ROWS, frames + ROWS),
        .sums = take_matrix(arena, ROWS, size),
    };
}

long attention_scratch_bytes(const struct relative_attention *layer, long frames) {
    struct arena arena = {0};
    take_head(&arena, frames, layer->size);
    return arena.used;
}

INLINE float *row(struct matrix m, long i) { return m.at + i * m.stride; }
INLINE struct matrix from(struct matrix m, long i, long j) { return (struct matrix){row(m, i) + j, m.stride}; }

// Multiplies a tile that is only `vectors` wide. Rows past the last one repeat it, so that the height is constant.
INLINE void narrow_tile(int vectors, struct matrix x, struct matrix w, struct matrix out, long rows, long depth) {
    floats sums[ROWS][VECTORS] = {0};
    for (long k = 0; k < depth; k++)
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < vectors; j++)
                sums[i][j] += row(x, least(i, rows - 1))[k] * load(row(w, k) + j * LANES, LANES);
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < vectors; j++) store(row(out, i) + j * LANES, LANES, sums[i][j]);
}

// out = x @ w, for x of [rows, depth] and w of [depth, columns]. The columns are rounded up to whole vectors.
static void product(struct matrix x, struct matrix w, struct matrix out, long rows, long depth, long columns) {
    long vectors = parts(columns, LANES), j = 0;
    for (; vectors >= VECTORS; vectors -= VECTORS, j += COLUMNS)
        multiply(FP32, &(struct tile){rows, depth, (lane *)x.at, x.stride, (lane *)w.at + j, w.stride, out.at + j,
                                      out.stride, (lane *)x.at, 0});
    UNROLLED for (int each = 1; each < VECTORS; each++)
        if (vectors == each) narrow_tile(each, x, from(w, 0, j), from(out, 0, j), rows, depth);
}

// scores = exp(scores + more - their maximum). Returns their sum.
static float soften(float *scores, const float *more, long count) {
    floats peak = all(-INFINITY), sum = all(0);
    for (long j = 0; j < count; j += LANES) {
        floats score = load(scores + j, LANES) + load(more + j, LANES);
        score = first_lanes(score, count - j, -INFINITY);
        store(scores + j, LANES, score);
        peak = larger(peak, score);
    }
    float top = highest(peak);
    for (long j = 0; j < count; j += LANES) {
        floats weight = exponential(larger(all(SOFTMAX_FLOOR), load(scores + j, LANES) - top));
        store(scores + j, LANES, weight);
        sum += weight;
    }
    return total(sum);
}

// Copies a row as FP32, and puts a vector of zeros after it, since a product reads past the end and junk may be slow.
INLINE void copy_row(enum format format, float *to, const void *from, long count) {
    if (count < LANES) store(to, LANES, load_as(format, from, 0, count));
    else
        for (long k = 0; k < count; k += LANES) {
            long at = least(k, count - LANES);  // the last vector overlaps the one before it
            store(to + at, LANES, load_as(format, from, at, LANES));
        }
    store(to + count, LANES, all(0));
}

// Copies the 2 * frames - 1 distances that a clip has, from `size` rows of the table.
static void copy_distances(struct matrix to, struct distances distances, long first_row, long size, long frames) {
    long bytes = distances.format == BF16 ? 2 : 4, count = 2 * frames - 1, pitch = distances.pitch * bytes;
    const char *from = (const char *)distances.table + first_row * pitch + (distances.zero - (frames - 1)) * bytes;
    for (long k = 0; k < size; k++, from += pitch) {
        prefetch(from + ROWS_AHEAD * pitch, count * bytes);
        if (distances.format == BF16) copy_row(BF16, row(to, k), from, count);
        else copy_row(FP32, row(to, k), from, count);
    }
}

void attend_head(const struct relative_attention *layer, struct distances distances, const float *qkv, long frames,
                 long head, float *out, char *scratch) {
    long size = layer->size, dim = layer->heads * size, start = head * size;
    const float *query = qkv + start, *key = query + dim, *value = key + dim;
    const float *key_bias = layer->key_bias + start, *distance_bias = layer->distance_bias + start;
    struct head h = take_head(&(struct arena){scratch, 0}, frames, size);
    copy_distances(h.distances, distances, start, size, frames);
    for (long k = 0; k < size; k++) store(row(h.keys, k) + frames, LANES, all(0));
    for (long j = 0; j < frames; j++) {
        for (int part = 0; part < 3; part++) prefetch(query + ((j + ROWS_AHEAD) * 3 + part) * dim, size * sizeof(float));
        copy_row(FP32, row(h.values, j), value + j * 3 * dim, size);
        for (long k = 0; k < size; k++) row(h.keys, k)[j] = key[j * 3 * dim + k];
    }
    float scale = 1 / sqrtf(size), totals[ROWS];
    for (long first = 0; first < frames; first += ROWS) {
        long rows = least(ROWS, frames - first);
        for (long i = 0; i < rows; i++)
            for (long k = 0; k < size; k += LANES) {
                floats q = load(query + (first + i) * 3 * dim + k, size - k);
                store(row(h.queries, i) + k, LANES, (q + load(key_bias + k, size - k)) * scale);
                store(row(h.queries, ROWS + i) + k, LANES, (q + load(distance_bias + k, size - k)) * scale);
            }
        product(h.queries, h.keys, h.scores, rows, size, frames);
        // Query i needs the distances from frames - 1 - i on, so each row starts one column earlier.
        product(from(h.queries, ROWS, 0), from(h.distances, 0, frames - first - rows), h.band, rows, size,
                frames + rows - 1);
        for (long i = 0; i < rows; i++) totals[i] = soften(row(h.scores, i), row(h.band, i) + rows - 1 - i, frames);
        product(h.scores, h.values, h.sums, rows, frames, size);
        for (long i = 0; i < rows; i++)
            for (long k = 0; k < size; k += LANES)
                store(out + (first + i) * dim + start + k, size - k, load(row(h.sums, i) + k, LANES) * (1 / totals[i]));
    }
}

// qkv is [batch, frames, 3, heads, size], and out [batch, frames, heads, size].
EXPORT long relative_attention(const struct relative_attention *layer, const struct distances *distances,
                               const float *qkv, float *out, long batch, long frames) {
    long heads = layer->heads, clip = frames * heads * layer->size, room = attention_scratch_bytes(layer, frames);
    char *scratch = aligned_alloc(64, omp_get_max_threads() * room);
    if (!scratch) return -1;
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (long n = 0; n < batch; n++)
        for (long head = 0; head < heads; head++)
            attend_head(layer, *distances, qkv + 3 * n * clip, frames, head, out + n * clip,
                        scratch + omp_get_thread_num() * room);
    free(scratch);
    return 0;
}
