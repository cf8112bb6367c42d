"""Back ends that run portable code: compiled by Numba on the CPU, or by torch on any device."""
