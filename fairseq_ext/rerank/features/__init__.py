"""Features: lists in, named columns out. None of them sees a reference."""
