"""Collect rollouts, update, repeat. Start reading at `loop.py`."""
