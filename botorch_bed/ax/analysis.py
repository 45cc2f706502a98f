"""What a design has taught, as one of Ax's analyses."""

from ax.adapter.base import Adapter
from ax.analysis.analysis import Analysis
from ax.core.analysis_card import AnalysisCard
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from botorch_bed.ax.node import design_node


class PosteriorSummary(Analysis):
    """The table of `posterior().summary()`, for any client whose strategy has a `DesignNode`."""

    def validate_applicable_state(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> str | None:
        return None if generation_strategy else "It needs a generation strategy with a DesignNode."

    def compute(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> AnalysisCard:
        table = design_node(generation_strategy).posterior().summary()
        return self._create_analysis_card(
            title="Posterior",
            subtitle="The belief about the simulator's parameters, given the completed trials.",
            df=table.reset_index(names="parameter"),
        )
