"""`outrider train-draft`. Only this part of the package needs PyTorch."""
