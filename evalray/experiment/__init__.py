"""The front door that Strands Evals scripts use: an experiment, its report and their files."""
