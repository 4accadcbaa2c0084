"""Voice prints of runs of speech, by which speakers are told apart."""
