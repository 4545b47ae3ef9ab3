"""The one trainer: state, optimisers, step, loop, checkpoints and logs."""
