// Computes a residual sum and the LayerNorm after it, while each row is in the cache.
#include <math.h>

#include "vectors.h"

// sum = x + step * update, and normal = LayerNorm(sum), each [rows, size]. `constants` holds the step and epsilon.
EXPORT long residual_norm(const float *x, const float *update, const float *weight, const float *bias,
                          const float *constants, float *sum, float *normal, long rows, long size) {
    float step = constants[0], eps = constants[1];
#pragma omp parallel for
    for (long row = 0; row < rows * size; row += size) {
        floats sums = all(0), squares = all(0);
        for (long k = 0; k < size; k += LANES) {
            floats value = load(x + row + k, size - k) + step * load(update + row + k, size - k);
            store(sum + row + k, size - k, value);
            sums += value;
        }
        float mean = total(sums) / size;
        for (long k = 0; k < size; k += LANES) {
            floats deviation = load_or(sum + row + k, size - k, mean) - mean;
            squares += deviation * deviation;
        }
        float scale = 1 / sqrtf(total(squares) / size + eps);
        for (long k = 0; k < size; k += LANES) {
            floats standard = (load(sum + row + k, size - k) - mean) * scale;
            store(normal + row + k, size - k, standard * load(weight + k, size - k) + load(bias + k, size - k));
        }
    }
    return 0;
}
