"""From results to measures, tables and plots."""
