"""New, future and denoised frames of a fit, and the density of frames that follow."""
