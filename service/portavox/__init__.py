"""The Portavox speech-to-text service."""
