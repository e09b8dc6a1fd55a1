"""From intensities and their parameter draws to probabilities and simulated histories."""
