"""Adapters between the `Domain` interface and custom domains or PettingZoo environments."""
