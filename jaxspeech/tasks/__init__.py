"""What a model is trained to do: loss, metrics and prediction."""
