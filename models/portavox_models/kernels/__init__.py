"""The operations that models are built from: each a plain FP32 version and its fast twins."""
