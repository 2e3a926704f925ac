"""Method comparison: testbeds, grids of runs, and result tables."""
