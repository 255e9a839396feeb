"""A source as a model knows text, and the way back from what the model writes.

`ModelSource` cuts a source into `Segment`s, and each of those masks what the model cannot read.
Training, the search and scoring all go through it.
"""
