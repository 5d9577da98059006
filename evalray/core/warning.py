"""A sign that a run's figures may not mean what they seem to."""

from dataclasses import dataclass

from evalray.core.plan import cell_label
from evalray.core.secrets import redact
from evalray.core.values import storable

_LONGEST_QUOTE = 160


@dataclass(frozen=True, kw_only=True)
class RunWarning:
    """It changes no score. `message` and `cure` hold no text of a user or a model."""

    kind: str
    """A name for programs, such as `unparsed`."""
    task: str = ""
    model: str = ""
    variant: str = ""
    evaluator: str = ""
    message: str
    case_id: str
    """Empty where no one case shows it."""
    example: str
    """What was seen in that case."""
    cure: str

    @property
    def place(self) -> str:
        cell = cell_label(self.task, self.model, self.variant)
        return f"{self.evaluator} on {cell}" if self.evaluator else cell

    @property
    def evidence(self) -> str:
        return f"Case {self.case_id}: {self.example}" if self.case_id else self.example

    def __str__(self) -> str:
        text = f"{self.place}: {self.message} {self.evidence} {self.cure}"
        return " ".join(text.split())


def quoted(text: str) -> str:
    """Both ends of a long text, since an answer comes last. Secrets go first, as a cut would hide them."""
    text, half = storable(redact(text)), _LONGEST_QUOTE // 2
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:half]} ... {text[-half:]}"'
