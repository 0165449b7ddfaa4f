"""What the compiler made of a pipeline, for people."""

from collections.abc import Iterator

from gradpipe.ir.expr import Tensor
from gradpipe.ir.printer import show, show_block
from gradpipe.ir.statements import Block, For, Statement, stores, walk
from gradpipe.passes.order import readable
from gradpipe.results import Explanation, KernelReport
from gradpipe.runtime.compiler import Compiler
from gradpipe.runtime.variants import Variant

Origin = tuple[str, bool]  # a stage, or its derivative


def explain(compiler: Compiler, variant: Variant) -> Explanation:
    """Of the class of sizes that was last built, if any."""
    dispatcher = compiler.dispatchers.get(variant)
    variant = dispatcher.of(dispatcher.classes[-1]) if dispatcher and dispatcher.classes else variant
    derived, setting = compiler.derived(variant)
    sources: dict[Origin, set[Origin]] = {}
    for store in stores(derived.body):
        sources.setdefault(origin(store.tensor), set()).update(map(origin, store.reads))
    reports = [
        KernelReport(f"kernel {number}", fused(kernel, sources), show_block([kernel]))
        for number, kernel in enumerate(kernels(compiler.scheduled(variant).body), 1)
    ]
    return Explanation(show(readable(derived, setting)), reports, list(compiler.model.graph))


def origin(tensor: Tensor) -> Origin:
    return tensor.stage, tensor.is_derivative


def kernels(block: Block) -> Iterator[Statement]:
    for statement in block:
        if isinstance(statement, For) and not any(isinstance(s, For) and s.threaded for s in walk(statement.body)):
            yield statement
        else:
            yield from kernels(statement.children())


def fused(kernel: Statement, sources: dict[Origin, set[Origin]]) -> list[str]:
    """The stages that a kernel stores, and those between them and what it loads, which it must have inlined."""
    loaded = set(map(origin, kernel.reads))
    found = {origin(store.tensor) for store in stores([kernel])}
    waiting = list(found)
    while waiting:
        inlined = sources.get(waiting.pop(), set()) - loaded - found
        found |= inlined
        waiting += inlined
    return [
        f"d_{stage}" if derivative else stage for stage, derivative in sources if stage and (stage, derivative) in found
    ]
