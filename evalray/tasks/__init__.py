"""Per-case tasks that come with evalray."""
