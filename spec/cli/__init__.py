"""The `spec` command. Each module parses, calls the engine and formats; heavy imports wait until then."""
