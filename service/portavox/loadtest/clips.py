"""Finds the audio files that a load test sends."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from portavox.evaluation.manifests import read_manifest
from portavox_models.errors import PortavoxError

MANIFEST_SUFFIXES = frozenset({".csv", ".json", ".jsonl", ".manifest", ".ndjson", ".tsv", ".txt"})
AUDIO_SUFFIXES = frozenset(
    {".aac", ".aif", ".aifc", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mkv", ".mov", ".mp3"}
    | {".mp4", ".mpeg", ".mpga", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav", ".webm", ".wma"}
)


@dataclass(frozen=True)
class Clip:
    """An audio file, with its reference text if a manifest gave one."""

    path: Path
    text: str | None = None


def find_clips(source: Path | None) -> list[Clip]:
    """Return the clips of a manifest, a folder or one file. With no source, return the built-in sample."""
    source = source or Path(str(files("portavox_models") / "starter" / "sample.wav"))
    if source.is_dir():
        paths = (path for path in sorted(source.rglob("[!.]*")) if path.suffix.lower() in AUDIO_SUFFIXES)
        clips = [Clip(path) for path in paths if path.is_file()]
    elif not source.is_file():
        raise PortavoxError(f"{source} does not exist")
    else:
        clips = _manifest_clips(source) if source.suffix.lower() in MANIFEST_SUFFIXES else [Clip(source)]
    if not clips:
        raise PortavoxError(f"no audio in {source}")
    return clips


def _manifest_clips(path: Path) -> list[Clip]:
    manifest = read_manifest(path, need_text=False)
    if manifest.problems:
        raise PortavoxError(f"{path}, {manifest.problems[0]}")
    if line := next((row.line for row in manifest.rows if row.offset), None):
        raise PortavoxError(f"{path}, line {line}: a load test sends whole files, so it takes no offset")
    return [Clip(row.audio, row.text or None) for row in manifest.rows]
