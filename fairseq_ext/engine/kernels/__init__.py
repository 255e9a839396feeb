"""Our kernels in C, which score on x86 CPUs in int8 and bf16. setup.py builds them."""
