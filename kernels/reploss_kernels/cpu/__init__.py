"""What the ops' CPU backends share. Numba compiles them to vector instructions."""
