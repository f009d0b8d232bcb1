"""One module for each wire format: it reads requests, and writes replies."""
