"""A sample of the `onnx` package's own tests, run by the interpreter. A benchmark compiles them all."""

from benchmarks.importing.backend import cases, refusal_of
from language.harness import results


def test_the_last_small_case_of_each_operator_passes_or_is_refused():
    small = (case for case in cases() if sum(x.size for x in case.data_sets[0][0] if hasattr(x, "size")) <= 150)
    chosen = {case.model.graph.node[0].op_type: case for case in small if len(case.model.graph.node) == 1}
    refused = [kind for kind, case in chosen.items() if refusal_of(case, lambda *run: results(*run)[0])]
    assert len(refused) < 0.2 * len(chosen), refused
