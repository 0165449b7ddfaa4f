"""PyTorch modules: their values and gradients are PyTorch's."""

import numpy as np
import pytest
import torch
from language.harness import results
from torch import nn

import gradpipe
from gradpipe.bridges.torch import from_torch


class Network(nn.Module):
    """Has each thing whose derivative ONNX would lose."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(3, 2, padding_idx=0)
        self.layers = nn.Sequential(nn.Conv1d(2, 2, 3, padding=1), nn.BatchNorm1d(2), nn.GELU())

    def forward(self, x, codes):
        h = self.layers((self.table(codes) + x).mT)
        with torch.no_grad():
            level = h.mean()
        gram = h @ h.detach().mT + 9 * torch.eye(2)
        return {"y": level * torch.linalg.solve(gram, h.sum(2)), "top": h.argmax(2)}


class Rounding(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, cotangent: cotangent)


class Special(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x) + torch.special.zeta(x, x)


def examples(count, length):
    return {"x": torch.randn(count, length, 2), "codes": torch.arange(count * length).reshape(count, length) % 3}


def test_a_module_has_its_own_gradients_at_any_size():
    torch.manual_seed(0)
    module = Network().eval()
    pipeline, weights = from_torch(module, **examples(1, 4), sizes={"x": ["N", "T", 2], "codes": ["N", "T"]})
    assert pipeline["outputs"] == ["y", "top"]
    assert any(stage["description"].startswith("test_torch.py:") for stage in pipeline["stages"])
    inputs, cotangent = examples(3, 5), torch.randn(3, 2)
    found = gradpipe.compile(pipeline).gradient(
        weights | {k: x.numpy() for k, x in inputs.items()}, {"y": cotangent.numpy()}
    )
    tracked = {name.replace(".", "_"): p for name, p in module.named_parameters()} | {"x": inputs["x"].requires_grad_()}
    expected = module(**inputs)
    expected["y"].backward(cotangent)
    assert found.gradients.keys() == tracked.keys()
    np.testing.assert_array_equal(found.outputs["top"], expected["top"])
    for ours, theirs in (
        (found.outputs["y"], expected["y"]),
        *((found.gradients[k], x.grad) for k, x in tracked.items()),
    ):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-6)


def test_what_the_exporter_would_change_is_kept():
    def function(x):
        labels, weight = torch.tensor([2, 0, 1, 2]), torch.tensor([1.0, 2, 3])
        masked = x.clone()
        masked[x > 1] = 5
        parts = [
            nn.functional.cross_entropy(x, labels, weight, ignore_index=0, label_smoothing=0.2),
            nn.functional.cross_entropy(x, x.exp(), reduction="none"),
            nn.functional.batch_norm(x, torch.zeros(3), torch.ones(3), weight, training=True),
            x.scatter_reduce(0, labels[:, None].expand(4, 3), x * x, "mean", include_self=False),
            *(masked.clamp_(0, 1), nn.functional.relu6(x), x.max(1).values, x.cumprod(1)),
            torch.distributions.Normal(x, 2).log_prob(weight),
        ]
        return torch.cat([part.flatten() for part in parts])

    x = torch.tensor([[0, 1, 1], [2, 0, -1], [6, 0.5, 6], [-2, 3, 0]], requires_grad=True)
    (pipeline, weights), y = from_torch(function, x=x), function(x)
    cotangent = torch.arange(len(y)).cos()
    found = gradpipe.compile(pipeline).gradient(weights | {"x": x.detach().numpy()}, {"out": cotangent.numpy()}, ["x"])
    np.testing.assert_allclose(found.outputs["out"], y.detach(), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found.gradients["x"], torch.autograd.grad(y, x, cotangent)[0], rtol=1e-4, atol=1e-4)


def test_recurrent_layers_take_any_length():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(2, 2, batch_first=True, bidirectional=True), nn.GRU(4, 2, 2, bias=False)

        def forward(self, x):
            y, (_, cells) = self.lstm(x)
            return self.gru(y.transpose(0, 1), cells)[1]

    module, x = Stack().eval(), torch.randn(3, 6, 2)
    pipeline, weights = from_torch(module, x=x[:, :4], sizes={"x": [3, "T", 2]})
    np.testing.assert_allclose(results(pipeline, weights | {"x": x.numpy()})[0]["out"], module(x).detach(), atol=1e-6)


def test_a_test_of_a_size_is_enforced():
    pipeline, _ = from_torch(lambda x: 2 * x if x.shape[0] > 2 else x, x=torch.ones(3), sizes={"x": ["N"]})
    assert results(pipeline, {"x": np.ones(4)})[0]["out"].tolist() == [2] * 4
    with pytest.raises(gradpipe.Error, match="N_at_least_3"):
        results(pipeline, {"x": np.ones(2)})


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: Rounding.apply(x), "The custom derivative of Rounding can't be imported"),
        (Special(), r"j0 .* \(at test_torch.py:\d+\).*zeta"),
        (lambda x: x if x.sum() > 0 else -x, "PyTorch can't export the module"),
    ],
)
def test_what_cannot_be_kept_is_refused(function, said):
    with pytest.raises(gradpipe.Error, match=said):
        from_torch(function, x=torch.ones(3))
