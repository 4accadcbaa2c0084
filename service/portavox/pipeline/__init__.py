"""The pipeline turns audio of any length into a transcript.

`pipeline` cuts a recording into chunks, has the engine transcribe them, and stitches the words together.
Every other feature is a stage: `stage` defines their hooks, and `stages` lists them in order.
"""
