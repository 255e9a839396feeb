"""COMET (Rei et al., 2020 and 2022), as a metric and as a feature."""
