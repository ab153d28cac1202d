"""`subptx.blas.enable()` and packed operands, on a GPU."""

import pytest

import subptx
from subptx.blas.device import Launcher

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")


@pytest.fixture
def ours(monkeypatch):
    """Enabled, with a list that grows at each of our products."""
    launched, plain = [], Launcher.queue
    monkeypatch.setattr(Launcher, "queue", lambda *arguments: launched.append(1) or plain(*arguments))
    subptx.blas.enable()
    subptx.blas.enable()
    yield launched
    subptx.blas.disable()


def whole_numbers(*shape, grad=False):
    return torch.randint(-4, 5, shape, device="cuda", dtype=torch.float32, requires_grad=grad)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(300, 260, 70), (1, 515, 900), (515, 1, 900), (40, 36, 9000), (1, 1, 1)]
)
def test_products_and_their_gradients_are_exact_on_whole_numbers(ours, m, n, k):
    def everything(x, w, bias, xs, ws, addend):
        results = [
            torch.nn.functional.linear(x, w, bias),
            x @ w.T,
            torch.addmm(bias, x, w.T, alpha=2, beta=-3),
        ]
        results += [xs @ ws, torch.baddbmm(addend, xs, ws, beta=0.5), torch.baddbmm(bias, xs, ws)]
        loss = sum(
            each.sum() * (at + 1) + (each.detach().sign() * each).sum() for at, each in enumerate(results)
        )
        return [*results, *torch.autograd.grad(loss, (x, w, bias, xs, ws, addend))]

    shapes = (m, k), (n, k), (n,), (3, m, k), (3, k, n), (3, m, n)
    inputs = [whole_numbers(*each, grad=True) for each in shapes]
    expected = everything(*(each.detach().double().requires_grad_() for each in inputs))
    assert not ours
    for got, wanted in zip(everything(*inputs), expected, strict=True):
        assert torch.equal(got.double(), wanted)
    assert len(ours) >= 12


def test_what_is_not_ours_goes_to_pytorch(ours, monkeypatch):
    a = whole_numbers(200, 200)
    expected = (a.double() @ a.double()).float()
    assert torch.equal((a.half() @ a.half()).float(), expected)
    assert torch.equal(torch.addmm(a[:, :1], a, a), expected + a[:, :1])
    assert torch.equal(torch.mm(a, a, out=torch.empty(0, device="cuda")), expected)
    assert torch.mm(a[:0], a).shape == (0, 200)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        a @ a[:3]
    with pytest.raises(RuntimeError, match="same device"):
        a @ a.cpu()
    with monkeypatch.context() as changes:
        changes.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        assert torch.equal(a @ a, expected)
    assert not ours
    assert torch.equal(a @ a, expected) and len(ours) == 1
    subptx.blas.disable()
    assert torch.equal(a @ a, expected) and len(ours) == 1


def test_graphs_and_a_chain_of_dependent_products(ours):
    x, w, graph = whole_numbers(8, 2048), torch.eye(2048, device="cuda").roll(1, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x
        for _ in range(50):
            y = y @ w
    x.neg_()
    graph.replay()
    assert torch.equal(y, x.roll(50, 1)) and len(ours) == 50
    for _ in range(200):
        y = y @ w
    assert torch.equal(y, x.roll(250, 1))


def test_torch_compile(ours):
    x, w, bias = whole_numbers(300, 200), whole_numbers(260, 200, grad=True), whole_numbers(260)
    y = torch.compile(lambda x: torch.nn.functional.linear(x, w, bias) @ w)(x)
    assert len(ours) == 2 and torch.equal(y.double(), (x.double() @ w.double().T + bias) @ w.double())


@pytest.mark.parametrize(
    ("name", "largest"), [("float16", 0), ("bfloat16", 0), ("int8", 127), ("int16", 0), ("uint8", 255)]
)
def test_packed_operands_give_the_bits_of_converted_ones(name, largest):
    for m, n, k in ((1024, 1024, 120), (2, 1000, 1)):
        a, b = (
            (torch.randn(size, device="cuda") * 900).long().to(getattr(torch, name))
            for size in ((m, k), (k, n))
        )
        x, y = ((x.double() / largest).clamp(min=-1).float() if largest else x.float() for x in (a, b))
        assert torch.equal(subptx.blas.sgemm(a, b, normalize=bool(largest)), subptx.blas.sgemm(x, y))
