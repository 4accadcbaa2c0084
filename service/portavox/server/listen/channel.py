"""Turns the events of one channel's session into Deepgram's interim and final results.

An interim result holds all the words since the last final one. A final result is sent when a turn ends, and
before that whenever its stable words have filled a few seconds, so that a long turn is not sent repeatedly.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from portavox.formats.replies import Detail, extras
from portavox.server.listen.messages import Messages
from portavox.server.listen.options import ListenOptions
from portavox.server.sockets.lifecycle import Message
from portavox.streaming import events
from portavox.transcript import Span, TranscriptWarning
from portavox_models.results import Word

MIN_MID_TURN_FINAL_SECONDS = 4.0  # of stable words, for a final result before the end of their turn


@dataclass
class _Turn:
    """A turn whose last result has yet to be sent. Its words are timed from the start of the session."""

    start: float
    sent_until: float  # the end of its last final result
    sent_count: int = 0  # of the words in its final results
    stable: list[Word] = field(default_factory=list)  # those that are in no final result yet
    shown: Sequence[Word] = ()  # the last interim result
    is_open: bool = True
    is_split: bool = False
    finalize_count: int = 0  # of the client's Finalize messages that wait for its last result

    def on_session_clock(self, words: Sequence[Word]) -> list[Word]:
        return [replace(word, start=self.start + word.start, end=self.start + word.end) for word in words]

    def located(self, warning: TranscriptWarning) -> TranscriptWarning:
        """Return a warning with the session's times. Those in its message still count from the turn."""
        if warning.start is None or warning.end is None:
            return warning
        message = f"In the turn that starts at {self.start:.1f} s: {warning.message}"
        return replace(
            warning, message=message, start=self.start + warning.start, end=self.start + warning.end
        )

    def span_of(self, words: Sequence[Word]) -> Span:
        """Return the time from its last final result to the end of these words."""
        return Span(self.sent_until, max([self.sent_until, *(word.end for word in words)]))


class ChannelResults:
    """Sends the messages of one channel."""

    def __init__(
        self,
        index: Sequence[int],
        options: ListenOptions,
        messages: Messages,
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        """`index` is the channel and the number of channels."""
        self._index = index
        self._options = options
        self._messages = messages
        self._send = send
        self._warnings = options.warnings  # they go with the first turn
        self._turns: dict[int, _Turn] = {}  # by number, the oldest first
        self._seconds = 0.0  # of audio so far
        self._was_split = False  # whether the latest turn to stop goes on in the next
        self._last_word_end: float | None = None  # until UtteranceEnd has been sent for it

    async def on_event(self, event: events.Event) -> None:
        """Send what a session's event calls for. The protocol has no failed turn, so its error is raised."""
        match event:
            case events.SpeechStarted(number, time):
                self._turns[number] = _Turn(time, time)
                if self._options.vad_events and not self._was_split:
                    await self._send(
                        {"type": "SpeechStarted", "channel": self._index, "timestamp": round(time, 3)}
                    )
            case events.SpeechStopped(number, _, is_split):
                self._turns[number].is_open = False
                self._turns[number].is_split = self._was_split = is_split
            case events.Stable(number, words):
                await self._add_stable(self._turns[number], words)
            case events.Interim(number, words):
                await self._send_interim(self._turns[number], words)
            case events.Final(number):
                await self._send_last_result(self._turns.pop(number), event)
                await self._send_utterance_end_if_due()
            case events.Failed(_, error):
                raise error

    async def on_audio(self, seconds: float) -> None:
        """Note how much audio the session has had in all."""
        self._seconds = seconds
        await self._send_utterance_end_if_due()

    async def on_finalize(self) -> None:
        """Have the last result of the audio so far say `from_finalize`, or else send an empty one."""
        if self._turns:
            self._turns[max(self._turns)].finalize_count += 1
        else:
            await self._send_final(Span(self._seconds, self._seconds), (), from_finalize=True)

    async def report_silence(self) -> None:
        """Send a final result without words, unless a turn has results to come."""
        if not self._turns:
            await self._send_final(Span(self._seconds, self._seconds), ())

    async def _add_stable(self, turn: _Turn, words: Sequence[Word]) -> None:
        turn.stable += turn.on_session_clock(words)
        span = turn.span_of(turn.stable)
        # Speakers are found only when a turn has ended.
        if turn.is_open and span.seconds >= MIN_MID_TURN_FINAL_SECONDS and not self._options.diarizes:
            final = turn.stable
            turn.sent_until = span.end
            turn.sent_count += len(final)
            turn.stable = []
            turn.shown = ()
            await self._send_final(span, final)

    async def _send_interim(self, turn: _Turn, unstable: Sequence[Word]) -> None:
        words = turn.stable + turn.on_session_clock(unstable)
        if [word.word for word in words] != [word.word for word in turn.shown]:
            turn.shown = words
            await self._send(self._messages.results(self._index, turn.span_of(words), words))

    async def _send_last_result(self, turn: _Turn, final: events.Final) -> None:
        warnings = map(turn.located, final.warnings)
        redactions = final.redactions and [
            replace(each, start=turn.start + each.start, end=turn.start + each.end)
            for each in final.redactions
        ]
        notes = extras((), Detail(), [*self._warnings, *warnings], redactions)
        self._warnings = ()
        end = max(turn.sent_until, turn.start + final.seconds)
        await self._send_final(
            Span(turn.sent_until, end),
            turn.on_session_clock(final.words[turn.sent_count :]),
            speech_final=not turn.is_split and self._options.endpointing is not False,
            from_finalize=turn.finalize_count > 0,
            **notes,
        )
        for _ in range(turn.finalize_count - 1):
            await self._send_final(Span(end, end), (), from_finalize=True)

    async def _send_final(self, span: Span, words: Sequence[Word], **fields: object) -> None:
        if words:
            self._last_word_end = words[-1].end
        await self._send(self._messages.results(self._index, span, words) | {"is_final": True, **fields})

    async def _send_utterance_end_if_due(self) -> None:
        """Send UtteranceEnd once, when the last final word is followed by enough audio without a turn."""
        gap_ms = self._options.utterance_end_ms
        last_word_end = self._last_word_end
        quiet_until = min((turn.start for turn in self._turns.values()), default=self._seconds)
        if gap_ms is not None and last_word_end is not None and quiet_until - last_word_end >= gap_ms / 1000:
            self._last_word_end = None
            await self._send(
                {"type": "UtteranceEnd", "channel": self._index, "last_word_end": round(last_word_end, 3)}
            )
