// Computes LayerNorm, alone or after a residual sum while each row is in the cache.
#include <math.h>

#include "kernels.h"

void normalize_row(const struct norm *layer, const float *x, float *out) {
    const float *weight = layer->weight, *bias = layer->bias;
    long size = layer->size;
    floats sums = all(0), squares = all(0);
    for (long k = 0; k < size; k += LANES) sums += load(x + k, size - k);
    float mean = total(sums) / size;
    for (long k = 0; k < size; k += LANES) {
        floats deviation = load_or(x + k, size - k, mean) - mean;
        squares += deviation * deviation;
    }
    float scale = 1 / sqrtf(total(squares) / size + (float)layer->eps);
    for (long k = 0; k < size; k += LANES) {
        floats standard = (load(x + k, size - k) - mean) * scale;
        store(out + k, size - k, standard * load(weight + k, size - k) + load(bias + k, size - k));
    }
}

void add_and_normalize_row(const struct residual_norm *layer, const float *x, const float *update, float *sum,
                           float *normal) {
    long size = layer->norm->size;
    float step = layer->step;
    for (long k = 0; k < size; k += LANES)
        store(sum + k, size - k, load(x + k, size - k) + step * load(update + k, size - k));
    normalize_row(layer->norm, sum, normal);
}

// Both arrays are [rows, size].
EXPORT long layer_norm(const struct norm *layer, const float *x, float *out, long rows) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) normalize_row(layer, x + row * layer->size, out + row * layer->size);
    return 0;
}

// Every array is [rows, size].
EXPORT long residual_norm(const struct residual_norm *layer, const float *x, const float *update, float *sum,
                          float *normal, long rows) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        long at = row * layer->norm->size;
        add_and_normalize_row(layer, x + at, update + at, sum + at, normal + at);
    }
    return 0;
}

void silu_row(const float *x, long size, float *out) {
    for (long k = 0; k < size; k += LANES) store(out + k, size - k, activate(load(x + k, size - k), SILU));
}

EXPORT long silu(const float *x, float *out, long rows, long size) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) silu_row(x + row * size, size, out + row * size);
    return 0;
}
