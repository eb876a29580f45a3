"""The compiled float32 route. Only `routes` and `compiling` can be imported without Numba's start-up."""
