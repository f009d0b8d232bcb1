"""Model files. Every format is presented as a `ModelFile`, in GGUF's names and layout."""
