"""Train many runs: the runner, the process pool, Slurm and the paper's configurations."""
