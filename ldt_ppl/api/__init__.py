"""The public functions and `Fit`. They only delegate."""
