"""The starts, the E-steps, and one EM loop for every model and scheme."""
