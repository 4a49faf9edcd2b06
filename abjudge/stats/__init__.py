"""Statistics: arrays in, estimates out. What cannot be known is None."""
