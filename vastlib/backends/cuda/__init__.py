"""Training of several seeds at once, with static shapes and no host synchronization. It also runs on the CPU."""
