"""What a timeline tells: the report, the trace, and where cycles and bytes go."""

from .figures import Launch, LayerFigures, launches, layer_figures, peak_cycles, report

__all__ = ["Launch", "LayerFigures", "launches", "layer_figures", "peak_cycles", "report"]
