"""A transcription, and the forms in which the API and the command line write it."""
