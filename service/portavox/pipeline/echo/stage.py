"""The stage that removes each channel's echo from the others, where channels are transcribed separately."""

from collections.abc import Iterator
from dataclasses import dataclass

from portavox.audio.source import Samples
from portavox.pipeline.stage import Stage, StageConfig


@dataclass(frozen=True)
class EchoConfig(StageConfig):
    """The settings of echo removal."""


class EchoRemoval(Stage[EchoConfig]):
    def process_audio(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        from portavox.pipeline.echo.canceller import without_echo  # SciPy would slow every server's start

        return without_echo(blocks)
