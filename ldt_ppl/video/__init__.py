"""A checked video, its layouts, and measures of how its pixels change."""
