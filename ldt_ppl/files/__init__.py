"""Reading and writing videos, pictures and fits."""
