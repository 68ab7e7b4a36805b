"""What belongs to the process: threads, memory, Ctrl-C and the progress bar."""
