"""The audio that a load test sends."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from portavox.loadtest import LoadTestError
from portavox.manifests import ManifestError, read_manifest

MANIFEST_SUFFIXES = frozenset({".csv", ".json", ".jsonl", ".manifest", ".ndjson", ".tsv", ".txt"})
AUDIO_SUFFIXES = frozenset(
    {".aac", ".aif", ".aifc", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mkv", ".mov", ".mp3"}
    | {".mp4", ".mpeg", ".mpga", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav", ".webm", ".wma"}
)


@dataclass(frozen=True)
class Clip:
    path: Path
    text: str | None = None


def find_clips(source: Path | None) -> list[Clip]:
    """The clips of a manifest, a folder or one file. With no source, the built-in sample."""
    source = source or Path(str(files("portavox_models") / "starter" / "sample.wav"))
    if source.is_dir():
        paths = (path for path in sorted(source.rglob("[!.]*")) if path.suffix.lower() in AUDIO_SUFFIXES)
        clips = [Clip(path) for path in paths if path.is_file()]
    elif not source.is_file():
        raise LoadTestError(f"{source} does not exist")
    else:
        clips = _manifest_clips(source) if source.suffix.lower() in MANIFEST_SUFFIXES else [Clip(source)]
    if not clips:
        raise LoadTestError(f"no audio in {source}")
    return clips


def _manifest_clips(path: Path) -> list[Clip]:
    try:
        manifest = read_manifest(path, need_text=False)
    except ManifestError as error:
        raise LoadTestError(str(error)) from None
    if manifest.problems:
        raise LoadTestError(f"{path}, {manifest.problems[0]}")
    for row in manifest.rows:
        if row.offset:
            raise LoadTestError(
                f"{path}, line {row.line}: a load test sends whole files, so it takes no offset"
            )
        if not row.audio.is_file():
            raise LoadTestError(f"{path}, line {row.line}: {row.audio} does not exist")
    return [Clip(row.audio, row.text or None) for row in manifest.rows]
