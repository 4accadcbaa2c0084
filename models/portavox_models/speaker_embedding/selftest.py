"""Converts the speaker model for a device, and validates it there as the recogniser was."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport, Fallback
from portavox_models.errors import SpeakerModelError
from portavox_models.kernels.registry import to_backend
from portavox_models.nn.campplus import CamPlusPlus
from portavox_models.runtime.selftest import checks, validation
from portavox_models.speaker_embedding.rows import Run, lay_out
from portavox_models.starter import sample

OPERATION = "speaker_model"
# At 20 dB a print has a cosine of 0.995 with the true one. Two of one speaker have about 0.6.
FLOOR_DB = {"fp32": 44.0, "bf16": 20.0, "fp16": 20.0}
_RUNS = (0.0, 1.0, 2.2), (2.2, 3.0)  # of the sample, so that a gap, a part and two segments are tried


def validated(build: Callable[[], CamPlusPlus], wanted: Placement, report: DeviceReport) -> CamPlusPlus:
    """Return the converted model, in the recogniser's precision if that passes and else in FP32."""
    runs = [Run.of(sample.waveform(), bounds) for bounds in _RUNS]
    expected = build()(*lay_out(runs, fixed_shapes=False))
    if not expected.isfinite().all():
        raise SpeakerModelError("The speaker model is damaged: its weights give values that are not finite.")

    def ratios(network: CamPlusPlus) -> Iterator[float]:
        prints = network(*checks.to_device(tuple(lay_out(runs, wanted.fixed_shapes)), wanted.device))
        yield checks.snr_db(prints[: len(expected)], expected)

    failure = ""
    for precision in dict.fromkeys([wanted.precision, "fp32"]):
        to_backend(network := build(), replace(wanted, precision=precision, int8=False))
        check = checks.run_check(OPERATION, precision, FLOOR_DB[precision], wanted, ratios(network))
        report.later_checks.append(check)
        if check.passed:
            if failure:
                report.fall_back(Fallback(OPERATION, "FP32", failure))
            return network
        failure = validation.explain(check)
    report.fall_back(Fallback(OPERATION, "no speaker labels", failure))
    raise SpeakerModelError(f"This device does not compute the speaker model correctly. {failure}")
