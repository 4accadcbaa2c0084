"""`WS /v1/listen` speaks Deepgram's live protocol, on top of the sessions of `portavox.streaming`.

route     accepts a session, or refuses its options
options   reads the query string, and maps Deepgram's options onto ours
listener  decodes the client's audio into a session for each channel, and obeys its control messages
channel   decides when one channel's words are sent as interim and as final results
messages  builds the JSON
"""
