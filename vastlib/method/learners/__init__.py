"""The learners: each holds the networks of a run, and defines their losses."""
