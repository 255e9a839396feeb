"""What can be wrong with a hypothesis, as far as its source and its list show."""
