"""The local model many frames ahead: its terms fitted anew for each plane wave in each patch.
Videos here are centred, float32, of about unit size, and have axes (time, channel, row, col).
A frame's age is the number of frames before it in its own clip."""
