"""Comparisons, the gate, exports and the site, all made from run folders alone."""
