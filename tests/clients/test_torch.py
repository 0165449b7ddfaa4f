import pytest
import torch

import gradpipe
from gradpipe.bridges.torch import to_torch


@pytest.fixture(params=["local", "remote"])
def function(request):
    return to_torch(request.getfixturevalue(request.param))


@pytest.fixture
def arguments(point):
    w, x = (torch.tensor(point[name], dtype=torch.float64, requires_grad=True) for name in "wx")
    return w, x, torch.tensor(point["rows"])


def test_torch_accepts_first_and_second_derivatives(function, arguments):
    assert torch.autograd.gradcheck(function, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *inputs: function(*inputs)[:2], arguments)


def test_it_composes_with_torch(local, arguments):
    w, x, rows = arguments
    x = x.detach().float().requires_grad_()
    loss, _, top = to_torch(local)(w.T, rows=rows.tolist(), x=x.exp(), gain=3)
    h = 3 * torch.sin(w.T[rows] @ x.exp().double())
    assert top == h.argmax()
    torch.testing.assert_close(torch.autograd.grad(loss.log(), (w, x)), torch.autograd.grad((h @ h).log(), (w, x)))


def test_an_input_given_twice_is_refused(local, arguments):
    with pytest.raises(gradpipe.Error, match="Give each once"):
        to_torch(local)(*arguments, w=arguments[0])
