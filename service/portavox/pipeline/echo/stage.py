"""The stage that removes each channel's echo from the others, where channels are transcribed separately."""

from collections.abc import Iterator

from portavox.audio.source import Samples
from portavox.pipeline.echo.config import EchoConfig
from portavox.pipeline.stage import Stage


class EchoRemoval(Stage[EchoConfig]):
    """Passes the decoded audio through the echo canceller."""

    def process_audio(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        # Imported here because the canceller needs SciPy, which would slow the start of every server.
        from portavox.pipeline.echo.canceller import without_echo

        return without_echo(blocks, self.config)
