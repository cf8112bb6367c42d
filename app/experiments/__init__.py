"""Studies and sweeps: generating trials and running them."""
