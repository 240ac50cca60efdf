"""StableHLO: as text for other tools, and compiled for accelerators through PJRT."""
