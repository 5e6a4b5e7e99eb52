"""The demo: generated street scenes, and a small detector trained on them."""
