"""MetricX-24 (Juraska et al., 2024), as a metric and as a feature."""
