"""The compiled float32 route. Only `routes` and `compiler` can be imported without Numba's start-up."""
