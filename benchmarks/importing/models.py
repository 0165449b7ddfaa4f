"""Two published models against eager PyTorch: `python -m benchmarks.importing.models [NAME...]`.

It needs the extra `models`, and downloads 230 MB from Hugging Face.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from benchmarks.measuring import compare, print_header, print_row, run_fresh, seconds

import gradpipe
from gradpipe.bridges.onnx import from_onnx
from gradpipe.bridges.torch import from_torch
from gradpipe.importing.names import identifier
from gradpipe.results import Arrays


@dataclass
class Model:
    pipeline: dict[str, Any]
    weights: Arrays
    call: Callable[..., torch.Tensor]
    parameters: dict[str, torch.Tensor]  # by the pipeline's names, and as it lays them out
    batches: list[dict[str, torch.Tensor]]


def resnet18() -> Model:
    import timm

    module = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    batches = [{"x": torch.randn(count, 3, 224, 224)} for count in (8, 1)]
    parameters = {identifier(name): parameter for name, parameter in module.named_parameters()}
    return Model(*from_torch(module, **batches[0], sizes={"x": ["N", 3, 224, 224]}), module, parameters, batches)


def minilm() -> Model:
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    pipeline, weights = from_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    module = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    def batch(count: int, length: int) -> dict[str, torch.Tensor]:
        mask = torch.arange(length) < length - 3 * torch.arange(count)[:, None]
        ids = torch.randint(1000, 30000, (count, length))
        return {"input_ids": ids, "attention_mask": mask.long(), "token_type_ids": ids % 2}

    def parameters() -> Iterator[tuple[str, torch.Tensor]]:
        """The file has transposed its matrices, and numbered them."""
        for name, array in weights.items():
            for parameter in module.parameters():
                own = parameter.detach().numpy()
                for is_transposed in (False, True)[: array.ndim]:
                    if np.array_equal(array, np.transpose(own) if is_transposed else own):
                        yield name + ".T" * is_transposed, parameter

    def call(**inputs: torch.Tensor) -> torch.Tensor:
        return module(**inputs).last_hidden_state

    return Model(pipeline, weights, call, dict(parameters()), [batch(8, 128), batch(1, 32)])


MODELS = {"resnet18": resnet18, "minilm": minilm}


def error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def measure(name: str, model: Model, batch: dict[str, torch.Tensor]) -> None:
    compiled, (output,) = gradpipe.compile(model.pipeline, "cpu"), model.pipeline["outputs"]
    wrt = [key.removesuffix(".T") for key in model.parameters]
    assert sorted(wrt) == sorted(set(compiled.wrt) & model.weights.keys())
    cotangent = torch.randn_like(model.call(**batch))
    inputs = model.weights | {key: x.numpy() for key, x in batch.items()}

    def ours() -> gradpipe.Result:
        return compiled.gradient(inputs, {output: cotangent.numpy()}, wrt)

    def eager() -> list[torch.Tensor]:
        value = model.call(**batch)
        return [value, *torch.autograd.grad(value, [*model.parameters.values()], cotangent)]

    first, result, (value, *gradients) = seconds(ours), ours(), eager()
    pairs = zip(model.parameters, gradients, strict=True)
    expected = np.concatenate([(g.T if key.endswith(".T") else g).numpy().ravel() for key, g in pairs])
    found = np.concatenate([result.gradients[key].ravel() for key in wrt])
    errors = error(result.outputs[output], value.detach().numpy()), error(found, expected)
    times = compare(ours=ours, eager=eager)
    shape = " x ".join(map(str, next(iter(batch.values())).shape))
    milliseconds = (1000 * each for each in times.values())
    print_row(name, shape, first, *(f"{each:.0e}" for each in errors), *milliseconds, times["ours"] / times["eager"])


def measure_all(name: str) -> None:
    torch.manual_seed(0)
    model = MODELS[name]()
    for batch in model.batches:
        measure(name, model, batch)


if __name__ == "__main__":
    print_header("model", "input", "first call, s", "value's error", "gradient's error", "ms", "PyTorch, ms", "ratio")
    for chosen in sys.argv[1:] or MODELS:
        run_fresh(measure_all, chosen)
