"""What `strands_evals.types.evaluation_report` offers."""

from evalray.experiment.report import EvaluationReport

__all__ = ["EvaluationReport"]
