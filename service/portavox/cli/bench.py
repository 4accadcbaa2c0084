"""`portavox bench`, which measures speed and memory by precision and batch size."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from portavox.cli.console import note, printable
from portavox.settings import ModelSettings
from portavox_models.errors import DeviceError, DeviceLostError

if TYPE_CHECKING:
    from portavox_models import Recognizer
    from portavox_models.runtime.bench import Measurement

PRECISIONS = get_args(ModelSettings.model_fields["precision"].annotation)
_COLUMNS = "{:<10} {:<12} {:>5} {:>9} {:>9} {:>10} {:>10} {:>6}"


def bench(
    settings: ModelSettings,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="|".join(PRECISIONS), help="Repeat it for several. Default: fp32 and bf16."),
    ] = None,
    batch_size: Annotated[
        list[int] | None, typer.Option(min=1, max=1024, help="Repeat it for several. Default: 8.")
    ] = None,
    clip_seconds: Annotated[int, typer.Option(min=1, max=120, help="The length of each clip.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure seconds of audio per second (RTFx), memory, and the share of the device's peak arithmetic.

    A model with wide convolutions runs both direct and spectral, unless --convolution names one.
    """
    if unknown := set(precision or ()) - set(PRECISIONS):
        raise typer.BadParameter(
            f"{min(unknown)!r} is not one of {', '.join(PRECISIONS)}.", param_hint="--precision"
        )
    from portavox.engine import load_recognizer
    from portavox_models.accelerator import detection
    from portavox_models.runtime.bench import measure

    def load(**changes: str) -> "Recognizer":
        return load_recognizer(settings.model_copy(update=changes))

    detection.choose(settings.device)  # report a wrong device once, not once for each precision
    results: list[dict[str, Any]] = []
    errors = {}
    for each in precision or ["fp32", "bf16"]:
        try:
            for row in measure(load, each, settings.convolution, batch_size or [8], clip_seconds):
                if not as_json:
                    _print_row(row, clip_seconds, first=not results)
                results.append(asdict(row))
        except DeviceLostError:
            raise
        except DeviceError as error:  # go on to measure the other precisions
            errors[each] = str(error)
            note(f"portavox: {each}: {error}")
    if as_json:
        print(json.dumps({"clip_seconds": clip_seconds, "results": results, "errors": errors}, indent=2))
    if errors:
        raise typer.Exit(1)


def _print_row(row: "Measurement", clip_seconds: int, first: bool) -> None:
    """Print a row of the table, after the title and the header if it is the first."""
    if first:
        print(f"{printable(row.model)} on {row.device} ({row.device_name}), clips of {clip_seconds} s\n")
        print(
            _COLUMNS.format("Precision", "Convolution", "Batch", "RTFx", "Memory", "GFLOP/s", "Peak", "Share")
        )
    speed = f"{row.rtfx:,.1f}", f"{row.memory_bytes / 1e9:.2f} GB"
    work = f"{row.gflops:,.0f}", f"{row.peak_gflops:,.0f}", f"{row.share_of_peak:.0%}"
    print(_COLUMNS.format(row.precision, row.convolution or "-", row.batch_size, *speed, *work), flush=True)
