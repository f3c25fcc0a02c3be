"""Start, answer, watch and inspect Turns."""
