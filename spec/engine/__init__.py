"""The decode loop, and what it needs: sampling, drafting, slots and statistics."""
