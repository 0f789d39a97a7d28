"""Split text into cells, and convert cells to numbers, flags, times and labels."""
