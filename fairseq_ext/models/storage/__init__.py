"""Opening checkpoints, exports and Hugging Face models, and writing exports."""
