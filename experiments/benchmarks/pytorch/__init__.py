"""The workloads in PyTorch, as its users would write them. Nothing here imports JAX or jaxspeech.

Each model for training is built from a run's hparams, and maps a batch to the loss.
"""
