"""The Numba back end. `Backend.call` imports it for the first compilation."""
