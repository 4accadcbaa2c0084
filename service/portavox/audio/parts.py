"""The recordings in a file. There is one, unless several files were joined end to end."""

import re
from collections.abc import Iterator

from portavox.audio import frames
from portavox.audio.containers import Layout, survey
from portavox.audio.search import find_recording
from portavox.audio.signatures import recording_at, signature_at, skip_tags
from portavox.audio.source import Source

LATER_OGG_PAGE = re.compile(b"OggS\0[^\2]")


def split(file: Source) -> Iterator[tuple[Source, Layout]]:
    start = 0
    while start < file.size:
        untagged = skip_tags(file, start)
        # Only an MP3's decoder expects tags.
        if untagged > start and recording_at(file, untagged) and not frames.MP3.is_at(file, untagged):
            start = untagged
        part, layout = _first(file.window(start, file.size), is_joined=start > 0)
        yield part, layout
        start += part.size


def _first(rest: Source, is_joined: bool) -> tuple[Source, Layout]:
    # A file that accounts for all its bytes is not searched. The rest of a joined one is searched first,
    # so that no byte is surveyed once for every part before it.
    layout = None if is_joined else survey(rest)
    if layout and layout.end == rest.size and not layout.holes:
        return rest, layout
    is_searched_below = layout is not None and layout.search_from is not None
    if not is_searched_below and (end := _next_of_its_kind(rest)):
        rest, layout = rest.window(0, end), None
    layout = layout or survey(rest)
    if layout.search_from is not None and (end := find_recording(rest, layout.search_from)):
        rest = rest.window(0, end)
        layout = survey(rest)
    if 0 < layout.end < rest.size and recording_at(rest, layout.end):
        rest = rest.window(0, layout.end)
    return rest, layout


def _next_of_its_kind(source: Source) -> int | None:
    """Searching finds it even behind a recording that states no length, or a wrong one."""
    signature, start = signature_at(source, 0), 1
    if source.read_at(0, 4) == b"OggS":  # each of its streams has a first page
        start = source.find(LATER_OGG_PAGE, 0) or source.size
    return source.find(signature, start) if signature else None
