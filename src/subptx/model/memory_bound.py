"""Telling the kernels that wait for device memory from those worth a search, where no launch is known."""

from subptx.model.dataflow import Dataflow
from subptx.model.main_loop import loop_scene
from subptx.model.streaming import streaming_cycles
from subptx.model.survey import Survey
from subptx.module.origins import Origins


def waits_for_memory(survey: Survey) -> bool:
    """Whether device memory is its bound, by the measure of `explain`. Matrix products never count."""
    if any(effects.traits.is_matrix_product for effects in survey.model.program.effects):
        return False
    model, runs = survey.model, survey.model.runs(survey.main)
    if streaming_cycles(model, Dataflow(model.program), {survey.main: runs}) <= sum(runs.values()):
        return False
    return loop_scene(model, model.simulate(survey.main), [], Origins())[0].bound == "dram"
