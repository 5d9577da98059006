"""What `strands_evals.types.multimodal` offers."""

from evalray.core.media import ImageData, MultimodalInput

__all__ = ["ImageData", "MultimodalInput"]
