"""Writes transcriptions, alignments and device reports as JSON, plain text and subtitles."""
