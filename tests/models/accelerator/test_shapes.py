import pytest

from portavox_models.accelerator import shapes

SECOND = 16_000


@pytest.mark.parametrize(
    ("samples", "seconds"),
    [
        (0, 2),
        (1, 2),
        (2 * SECOND, 2),
        (2 * SECOND + 1, 4),
        (5 * SECOND, 6),
        (9 * SECOND, 12),
        (33 * SECOND, 48),
    ],
)
def test_length_buckets(samples, seconds):
    assert shapes.bucket_samples(samples) == seconds * SECOND


@pytest.mark.parametrize(("size", "budget"), [(1, 5), (6, 100), (32, 240)])
def test_every_batch_within_the_limits_was_warmed_up(size, budget):
    batches = [[length] * rows for rows in range(1, size + 1) for length in range(1, 32 * SECOND, 7001)]
    padded = set(map(shapes.padded_shape, batches))
    allowed = {(rows, length) for rows, length in padded if rows == 1 or rows * length <= budget * SECOND}
    assert set(shapes.warm_up_shapes(size, budget)) == allowed
    assert len(allowed) <= 40
