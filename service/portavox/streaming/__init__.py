"""Streaming recognition: a live stream of samples becomes turns, partial results and final transcripts.

A turn is one utterance, from the start of speech to its endpoint. Read the modules in this order:

    session               one client's session, which takes audio and sends `events`
    buffer                divides the audio into turns
    endpointing           finds where speech starts, pauses and stops, with the VAD
    semantic_endpointing  lets the recognised words decide how much silence ends a turn
    turn                  the interface of a turn that is transcribed while it grows
    cache_aware           implements it for a streaming model, which encodes each chunk once
    redecoding            implements it for any model, by transcribing the end of the turn again and again
    partials              requests partial results, and a speculative final transcript at each pause
    stable_prefix         decides which words of the partial results can be sent
    left_context          chooses the earlier audio that each transcription begins with
"""
