"""One module for each family of kernels: it lays out their arguments and their grids."""
