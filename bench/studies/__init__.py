"""The studies of accuracy, and what `bench/ablation.py` needs to run them."""
