"""Speaker embeddings of segments of speech, which diarization clusters into speakers."""
