"""Speaker diarization: who said each word."""
