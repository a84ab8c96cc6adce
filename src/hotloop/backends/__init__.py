"""Reading a batch, and the back ends that reduce it to sums: NumPy (`reference`), C++ (`cpu`) and `triton`."""
