"""Fine-tuning a pretrained model, whole or through low-rank adapters."""
