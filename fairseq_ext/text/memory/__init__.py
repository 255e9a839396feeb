"""A translation memory: approved pairs, and those among them that are close to a new source."""
