"""Speaker diarization: who said each word.

stage       the pipeline stage, which requests speaker embeddings and holds segments back
config      the thresholds
runs        divides sentences into the short runs of words that are embedded
clustering  clusters the runs into speakers, and assigns each word to one
registry    names the speakers, and keeps their names the same throughout a stream
"""
