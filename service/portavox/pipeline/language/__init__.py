"""Language identification, language bias, and the warnings about languages."""
