"""Other engines' policies, written from their descriptions, to compare against on one runtime."""
