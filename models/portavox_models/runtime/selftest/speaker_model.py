"""Converts the speaker model for a device, and validates it there as the recogniser was."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport, Fallback
from portavox_models.errors import SpeakerModelError
from portavox_models.kernels.registry import to_backend
from portavox_models.nn.campplus import CamPlusPlus
from portavox_models.runtime.selftest import checks, validation
from portavox_models.speaker_embedding.packing import Segment, network_input
from portavox_models.starter import sample

OPERATION = "speaker_model"
# At 20 dB an embedding has a cosine of 0.995 with the exact one. Two from the same speaker have about 0.6.
FLOOR_DB = {"fp32": 44.0, "bf16": 20.0, "fp16": 20.0}
# In seconds. They exercise the gap between segments, a segment with parts, and several context windows.
_SAMPLE_SEGMENTS = (0.0, 1.0, 2.2), (2.2, 3.0)


def convert_and_validate(
    build: Callable[[], CamPlusPlus], requested: Placement, report: DeviceReport
) -> CamPlusPlus:
    """Return the converted model, in the recogniser's precision if that passes and else in FP32."""
    segments = [Segment.cut(sample.waveform(), times) for times in _SAMPLE_SEGMENTS]
    expected = build()(*network_input(segments, fixed_shapes=False))
    if not expected.isfinite().all():
        raise SpeakerModelError("The speaker model is damaged: its weights give values that are not finite.")

    def ratios(network: CamPlusPlus) -> Iterator[float]:
        embeddings = network(
            *checks.to_device(tuple(network_input(segments, requested.fixed_shapes)), requested.device)
        )
        yield checks.snr_db(embeddings[: len(expected)], expected)

    failure = ""
    for precision in dict.fromkeys([requested.precision, "fp32"]):
        network = build()
        to_backend(network, replace(requested, precision=precision, int8=False))
        check = checks.run_check(OPERATION, precision, FLOOR_DB[precision], requested, ratios(network))
        report.later_checks.append(check)
        if check.passed:
            if failure:
                report.fall_back(Fallback(OPERATION, "FP32", failure))
            return network
        failure = validation.explain(check)
    report.fall_back(Fallback(OPERATION, "no speaker labels", failure))
    raise SpeakerModelError(f"This device does not compute the speaker model correctly. {failure}")
