"""The checks of parallel text before training: leaks, slipped lines and wrong languages."""
