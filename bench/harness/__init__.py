"""What the suites share: the contestants, the catalogue of programs and the stopwatch."""
