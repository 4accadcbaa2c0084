"""One recording's way to its words: cut, recognise, recover, stitch. Every entry point calls this layer."""
