"""A script laid over a recording of any length: the transcript says where, and lattices how surely."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from portavox.audio import Recording
from portavox.engine import Lane, Ticket
from portavox.engine.text_work import run_text_work
from portavox.errors import RequestError
from portavox.formats.alignment import AlignedWord, Alignment
from portavox.formats.sentences import SENTENCE_ENDS
from portavox.pacing import paced, run_paced
from portavox.pipeline.alignment.passages import Archive, Archiving, Passage, moved, passage_at, room, spread
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox_models.errors import InputError
from portavox_models.results import Unscripted, Word
from portavox_models.scoring.limits import ScoreLimits
from portavox_models.text import verbalising as spoken
from portavox_models.text.word_alignment import (
    MAX_VERBALISED_CHARACTERS,
    Link,
    match_in_steps,
    merge_words,
    spread_over_time,
)

if TYPE_CHECKING:
    from portavox_models import Recognizer

SURE = 0.9  # a confidence that a lattice would hardly raise
SUPPORTED = 0.05  # the confidence that words need if the transcript has nothing for them
MOST_TRIED = 12  # words on either side of a disagreement that a lattice may settle
FASTEST = 8  # words in a second
SHORTEST_WORD = 0.02  # seconds
MAX_WORD_CHARACTERS = 1000  # a longer word is never found: Unicode normalisation can take quadratic time


def checked_script(text: object) -> str:
    if not isinstance(text, str):
        raise RequestError(f"`text` is a string, not {type(text).__name__}.", param="text")
    if not (script := text.removeprefix("\ufeff")).strip():
        raise RequestError("The text has no words to align.", param="text")
    return script


async def align(
    recording: Recording,
    ticket: Ticket,
    resolved: ResolvedRequest,
    script: str,
    spool_dir: Path | None = None,
) -> Alignment:
    ticket.lane = Lane.SCORING
    with Archive(spool_dir) as archive:
        heard = await Pipeline(recording, ticket, resolved, [Archiving(archive, ticket, resolved)]).run()
        draft = await run_text_work(ticket, _Draft, script, heard.words, archive, ticket.model)
        for passage, words in draft.doubtful():
            job = archive.job(passage, " ".join(word for _, word in words), "ignore")
            [candidate] = (await ticket.submit(job)).candidates
            if candidate.words:  # a CTC model has no path for more tokens than frames
                scored = moved(candidate.words, passage.span.start)
                draft.scored |= {index: word for (index, _), word in zip(words, scored, strict=True)}
    found, unscripted = await run_text_work(ticket, draft.settle)
    words_in_place = await run_text_work(ticket, _in_place, script, found, heard.duration)
    aligned = Alignment(script, words_in_place, unscripted, heard.duration, heard.warnings)
    return await run_text_work(ticket, aligned.with_unaligned_text_warning)


class _Draft:
    """The script's words paired with the transcript's, and what the lattices have said of them."""

    def __init__(
        self, script: str, transcript: Sequence[Word], archive: Archive, model: "Recognizer"
    ) -> None:
        typed = script.split()
        self._places = [
            place
            for place, word in enumerate(paced(typed))
            if len(word) <= MAX_WORD_CHARACTERS and spoken.letters(word)
        ]
        self._text = [typed[place] for place in self._places]
        self._heard = [word for word in transcript if spoken.letters(word.word)]
        matched = run_paced(match_in_steps(self._text, [word.word for word in self._heard], model.languages))
        self._links = list(matched.in_order())
        self._passages = archive.passages(self._heard)
        self._shares: list[list[tuple[int | None, str]]] = [[] for _ in self._passages]
        self._characters = [0] * len(self._passages)  # of each share, as the model spells it
        self._doubted: set[int] = set()
        self.scored: dict[int | None, Word] = {}  # by the index in `_text`
        for link, is_paired in paced(self._links) if self._passages else ():
            self._share(link, is_paired, model)

    def doubtful(self) -> Iterator[tuple[Passage, list[tuple[int | None, str]]]]:
        """The passages that need a lattice, with its words. Unscripted ones fill in, and have no index."""
        for number in sorted(self._doubted):
            if self._characters[number] <= ScoreLimits().characters:  # far more than anyone says in a piece
                yield self._passages[number], self._shares[number]

    def settle(self) -> tuple[dict[int, Word], list[Unscripted]]:
        """The words that were spoken, by their place in the script, and the speech that is left."""
        found: dict[int, Word] = {}
        unscripted = []
        for link, is_paired in paced(self._links):
            said, scored = self._said(link), [self.scored.get(index) for index in paced(link.text)]
            words: list[Word] = []
            if is_paired:
                least = merge_words(said).confidence if link.same else 0.0
                timed = spread_over_time(
                    [self._text[index] for index in link.text], said[0].start, said[-1].end, least
                )
                words = [
                    replace(word, confidence=max(least, own.confidence)) if own else word
                    for word, own in zip(timed, scored, strict=True)
                ]
            elif _is_supported(scored):
                words = list(filter(None, scored))
            elif said:
                unscripted.append(Unscripted.of(said))
            found |= {self._places[index]: word for index, word in zip(link.text, words, strict=False)}
        return found, unscripted

    def _said(self, link: Link) -> list[Word]:
        return self._heard[link.transcript.start : link.transcript.stop]

    def _share(self, link: Link, is_paired: bool, model: "Recognizer") -> None:
        said = self._said(link)
        if not (is_paired or self._is_worth_trying(link)):
            for word in said:
                if _spelled(model, word.word):
                    self._shares[passage_at(word.start, self._passages)].append((None, word.word))
            return
        for index, number in zip(paced(link.text), spread(link, self._heard, self._passages), strict=True):
            if spelled := _spelled(model, self._text[index]):
                self._characters[number] += len(spelled) + 1
                self._shares[number].append((index, self._text[index]))
                if not link.same or merge_words(said).confidence < SURE:
                    self._doubted.add(number)

    def _is_worth_trying(self, gap: Link) -> bool:
        """Whether the model may have misheard these words, or skipped them."""
        if gap.transcript:
            return 0 < len(gap.text) <= MOST_TRIED and len(gap.transcript) <= MOST_TRIED
        return len(gap.text) <= FASTEST * (room(gap, self._heard, self._passages).seconds + 0.4)


def _spelled(model: "Recognizer", word: str) -> str:
    """Empty if the model cannot spell it."""
    try:
        return model.normalize(word, "ignore") if len(word) <= MAX_VERBALISED_CHARACTERS else ""
    except InputError:
        return ""


def _is_supported(words: Sequence[Word | None]) -> bool:
    """As a whole, since after any few words a model expects "the", heard or not."""
    confidences = [word.confidence if word else 0 for word in paced(words)]
    return min(confidences, default=0) > 0 and fmean(map(math.log, confidences)) >= math.log(SUPPORTED)


def _in_place(script: str, found: dict[int, Word], duration: float) -> list[AlignedWord]:
    """Every word, in order and without overlap. One that was not spoken stays with its line or sentence."""
    typed, spans, time = script.split(), {}, 0.0
    starts = [*(word.start for word in found.values()), duration]
    for (place, word), following in zip(paced(found.items()), starts[1:], strict=True):
        start = min(max(word.start, time), duration)
        time = min(max(min(word.end, following), start + SHORTEST_WORD), duration)
        spans[place] = round(start, 3), min(round(time, 3), round(duration, 4))
    line_starts = set(accumulate((len(line.split()) for line in paced(script.splitlines())), initial=0))
    words: list[AlignedWord] = []
    for is_found, group in groupby(paced(range(len(typed))), found.__contains__):
        run = list(group)
        if is_found:
            words += [
                AlignedWord(typed[place], *spans[place], found[place].confidence, True)
                for place in paced(run)
            ]
            continue
        time, after = words[-1].end if words else 0.0, run[-1] + 1
        for place in paced(run):
            opens = place in line_starts or (
                typed[place - 1].endswith(SENTENCE_ENDS) and after not in line_starts
            )
            time = spans[after][0] if opens and after in spans else time
            words.append(AlignedWord(typed[place], time, time, 0.0, False))
    return words
