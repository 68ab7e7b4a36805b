"""What a user takes away from a fit: tables, labels at the source's size, a folder of files."""
