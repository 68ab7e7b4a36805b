"""From video files to folders of results, on any executor."""
