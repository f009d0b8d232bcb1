"""From settings to an engine, in three steps: resolve, plan and build."""
