"""Label what passes through a fitted scene, one frame at a time. Only graph.py has PyMC.

Inside this package a frame is a float32 (channel, row, col) array with NaN where a value is
missing, in levels: 0 and 255 are the training frames' darkest and brightest values.
"""
