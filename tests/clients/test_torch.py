import pytest
import torch
from torch import func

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


TRANSFORMS = {
    "jacrev": lambda f: func.jacrev(f, (0, 1)),
    "jacfwd": lambda f: func.jacfwd(f, (0, 1)),
    "hessian": lambda f: func.hessian(f, (0, 1)),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f, 1)),
    "vmap of grad": lambda f: lambda w, x: func.vmap(func.grad(lambda *a: f(*a).sum(), (0, 1)), (None, 1))(w, w * x),
    "grad of vmap": lambda f: func.grad(lambda w, x: func.vmap(f, (None, 0))(w, w * x).prod(), (0, 1)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_each_transform_agrees_with_plain_torch(local, arguments, transform):
    def plain(w, x):
        h = 2 * torch.sin(w[rows] @ x)
        return h[1:] * h[:-1]

    w, x, rows = arguments
    torch.testing.assert_close(transform(lambda w, x: to_torch(local)(w, x, rows)[1])(w, x), transform(plain)(w, x))


def test_warnings_are_passed_on(local, arguments):
    w, x, rows = arguments
    with pytest.warns(RuntimeWarning, match="NaN"):
        to_torch(local)(w, x * torch.inf, rows)


def test_an_input_given_twice_is_refused(local, arguments):
    with pytest.raises(gradpipe.Error, match="Give each once"):
        to_torch(local)(*arguments, w=arguments[0])
