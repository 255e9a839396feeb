"""Adding the characters that a translation model lacks, and training their embeddings."""
