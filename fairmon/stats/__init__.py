"""Arrays in, estimates out. Internal."""
