"""Gradients where the derivative is not defined, or is infinite: at zero, at corners and at ties. PyTorch decides."""

import numpy as np
import torch
from harness import Case, main, node
from torch.nn import functional as F

DEVICES = ("ref", "cpu", "emu")
CORNERS = [-3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3]
OTHERS = [-3, 2, 0, -0.5, 0, 1, 0.25, 1, -2, 0]
ROWS = [[0, 0, 0, 0], [1, 2, 2, -1], [-1, 0, -1, 3], [0, 2, 0, 2], [5, 5, 5, 5]]
IMAGES = [[[[0, 0, 1, 1], [0, 0, 1, 0], [2, -1, 3, 3], [2, 2, 3, 3]], [[0] * 4] * 4]]
PLACES = [[0, 0, 1, 2]] * 5


def check(op, function, *operands, more=(), outputs=1, **attrs):
    """The gradient is taken of the first output, for each operand. `more` holds the operands that are literals."""
    return op, function, operands, list(more), outputs, attrs


def maps():
    for op in ["Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Sigmoid"]:
        yield check(op, getattr(torch, op.lower()), CORNERS)
    for name in ["sin", "cos", "tan"]:
        for op in [name, f"{name}h", f"a{name}", f"a{name}h"]:
            inside = {"acosh": [1, 2], "asin": CORNERS[2:-2], "acos": CORNERS[2:-2], "atanh": CORNERS[2:-2]}
            yield check(op.capitalize(), getattr(torch, op), inside.get(op, CORNERS))
    for op in ["Relu", "Elu", "Selu", "Celu", "Gelu", "HardSwish", "Softplus", "Softsign", "Mish"]:
        yield check(op, getattr(F, op.lower()), CORNERS)
    yield check("Swish", F.silu, CORNERS)
    yield check("Gelu", lambda x: F.gelu(x, approximate="tanh"), CORNERS, approximate="tanh")
    yield check("LeakyRelu", lambda x: F.leaky_relu(x, 0.1), CORNERS, alpha=0.1)
    yield check("Elu", lambda x: F.elu(x, 2), CORNERS, alpha=2.0)
    yield check("Celu", lambda x: F.celu(x, 2), CORNERS, alpha=2.0)
    yield check("HardSigmoid", F.hardsigmoid, CORNERS, alpha=1 / 6)
    yield check("ThresholdedRelu", lambda x: F.threshold(x, 1, 0), CORNERS)
    yield check("Shrink", F.hardshrink, CORNERS)
    yield check("Shrink", F.softshrink, CORNERS, bias=0.5)
    yield check("PRelu", F.prelu, CORNERS, [0.25])


def pairs():
    yield check("Max", torch.maximum, CORNERS, OTHERS)
    yield check("Min", torch.minimum, CORNERS, OTHERS)
    yield check("Div", torch.div, CORNERS, [2])
    yield check("Mod", torch.fmod, CORNERS, [1], fmod=1)
    yield check("Mod", torch.remainder, CORNERS, [-1])
    yield check("Pow", torch.pow, [0, 0, 0, 0, 0, 1, 2], [0, 0.5, 1, 2, 3, 0, 0])
    for exponent in [0, 0.5, 1, 2, 3]:
        yield check("Pow", lambda x, e=exponent: x**e, [0, 1, 2], more=[exponent])


def rows():
    reductions = {
        "Max": torch.amax,
        "Min": torch.amin,
        "Prod": torch.prod,
        "LogSumExp": torch.logsumexp,
        "L1": lambda x, dim: torch.linalg.vector_norm(x, 1, dim),
        "L2": lambda x, dim: torch.linalg.vector_norm(x, 2, dim),
        "SumSquare": lambda x, dim: x.square().sum(dim),
    }
    for name, reduce in reductions.items():
        yield check(f"Reduce{name}", lambda x, f=reduce: f(x, 1), ROWS, more=[[1]], keepdims=0)
    yield check("CumProd", lambda x: x.cumprod(1), ROWS, more=[1])
    yield check("TopK", lambda x: x.sort(descending=True, stable=True)[0][:, :2], ROWS, more=[[2]], outputs=2)
    yield check("Softmax", lambda x: x.softmax(1), [*ROWS, [-np.inf, 0, 0, -np.inf]])
    yield check("LogSoftmax", lambda x: x.log_softmax(1), ROWS)
    yield check("LayerNormalization", lambda x, w: F.layer_norm(x, [4], w, eps=0.01), ROWS, ROWS[1], epsilon=0.01)
    yield check("RMSNormalization", lambda x, w: F.rms_norm(x, [4], w, eps=0.01), ROWS, ROWS[1], epsilon=0.01)
    for p in [1, 2]:
        yield check("LpNormalization", lambda x, p=p: F.normalize(x, p), ROWS[1:], p=p)


def pools():
    for size, stride, pad in [(2, 2, 0), (3, 1, 1), (4, 1, 0), (3, 4, 1)]:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        yield check("MaxPool", lambda x, w=(size, stride, pad): F.max_pool2d(x, *w), IMAGES, **window)
    yield check("GlobalMaxPool", lambda x: F.adaptive_max_pool2d(x, 1), IMAGES)
    for p in [1, 2, 3]:
        yield check("GlobalLpPool", lambda x, p=p: torch.linalg.vector_norm(x, p, (2, 3), keepdim=True), IMAGES, p=p)
    yield check("LpPool", lambda x: F.lp_pool2d(x, 2, 2), IMAGES, kernel_shape=[2, 2], strides=[2, 2])


def scatters():
    for ours, theirs in [("max", "amax"), ("min", "amin"), ("mul", "prod")]:

        def scatter(x, updates, reduce=theirs):
            return x.scatter_reduce(1, torch.tensor(PLACES), updates, reduce)

        yield check("ScatterElements", scatter, ROWS, ROWS[::-1], more=[PLACES], axis=1, reduction=ours)


class GradientCorners(Case):
    def compare(self, checks):
        """One graph holds all the checks. Each result is weighted, so that no two elements have the same gradient."""
        graph = {"opset": 26, "inputs": {}, "nodes": [], "outputs": []}
        flags, expected = [], {}
        for n, (op, function, operands, more, outputs, attrs) in enumerate(checks):
            xs = {f"x{n}_{i}": torch.tensor(x, dtype=torch.float32, requires_grad=True) for i, x in enumerate(operands)}
            y = function(*xs.values())
            weights = torch.arange(1.0, y.numel() + 1).reshape(y.shape)
            for (name, x), gradient in zip(xs.items(), torch.autograd.grad(y, list(xs.values()), weights), strict=True):
                graph["inputs"][name] = f"f32{list(x.shape)}"
                flags += ["-i", f"{name}={self.write(f'{name}.npy', x.detach().numpy())}"]
                expected[f"d{name}"] = (f"{op} {attrs} {more}", gradient.numpy())
            first, *rest = xs
            graph["nodes"] += [
                node(op, [first, *more, *rest], "", **attrs) | {"outputs": [f"y{n}", f"i{n}"][:outputs]},
                node("Mul", [f"y{n}", weights.tolist()], f"loss{n}"),
                node("heddle.Grad", [f"loss{n}", list(xs)], "") | {"outputs": [f"d{name}" for name in xs]},
            ]
        self.write("graph.json", graph | {"outputs": list(expected)})
        for device in DEVICES:
            self.ok("run", "graph.json", *flags, "--device", device, "-o", device)
            for name, (label, gradient) in expected.items():
                with self.subTest(label, device=device, output=name):
                    np.testing.assert_allclose(self.load(f"{device}/{name}.npy"), gradient, rtol=1e-4, atol=1e-5)

    def test_maps(self):
        self.compare([*maps(), *pairs()])

    def test_reductions(self):
        self.compare([*rows(), *pools(), *scatters()])

    def test_a_nan_operand_reaches_a_gradient_of_a_product_as_in_pytorch(self):
        """The second row of x holds a NaN, or overflows, and the loss ignores that row of the product."""
        rows = torch.tensor([[1.0], [0.0], [1.0]])
        nan, low = torch.arange(6.0).reshape(3, 2), torch.arange(6.0).reshape(3, 2)
        nan[1, 0], low[1] = np.nan, -3e38
        keys, mask = torch.tensor([[0.5, 0.25], [0.25, 0.5]]), torch.tensor([[0, 0], [-3e38, -3e38], [0, 0]])
        product, ignoring = node("MatMul", ["x", "w"], "y"), node("Mul", ["y", rows.tolist()], "loss")
        own = {
            "inputs": ["a", "b"],
            "outputs": ["c"],
            "body": [node("MatMul", ["a", "b"], "c")],
            "grad": [node("Gemm", ["a", "c.grad"], "b.grad", transA=1)],
        }
        masking = [node("MatMul", ["x", keys.tolist()], "q"), node("Add", ["q", mask.tolist()], "s")]
        masking += [node("Softmax", ["s"], "p"), node("MatMul", ["p", "w"], "y")]
        cleaning = [node("IsNaN", ["x"], "n"), node("Where", ["n", 0, "x"], "p"), node("MatMul", ["p", "w"], "y")]
        picking = [node("Gather", ["x", [0, 2]], "p"), node("MatMul", ["p", "w"], "loss")]
        striding = [node("Reshape", ["x", [1, 1, 6]], "p"), node("Reshape", ["w", [2, 1, 2]], "k")]
        striding += [node("Conv", ["p", "k"], "loss", strides=[4])]
        cases = {
            "a factor of 0": (nan, [product, ignoring], lambda x, w: x @ w * rows),
            "a slice": (nan, [product, node("Slice", ["y", [0], [1]], "loss")], lambda x, w: (x @ w)[:1]),
            "a user's grad": (nan, [node("Own", ["x", "w"], "y"), ignoring], lambda x, w: x @ w * rows),
            "a finite mask": (low, [*masking, ignoring], lambda x, w: (x @ keys + mask).softmax(1) @ w * rows),
            "a cleaned operand": (nan, [*cleaning, ignoring], lambda x, w: x.nan_to_num() @ w * rows),
            "a row that is not read": (nan, picking, lambda x, w: x[[0, 2]] @ w),
            "a stride": (nan, striding, lambda x, w: F.conv1d(x.reshape(1, 1, 6), w.reshape(2, 1, 2), stride=4)),
        }
        for label, (x, nodes, function) in cases.items():
            w = torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
            (expected,) = torch.autograd.grad(function(x, w).sum(), w)
            graph = {"ops": {"Own": own}, "inputs": {"x": "f32[3,2]", "w": "f32[2,2]"}, "outputs": ["dw"]}
            self.write("graph.json", graph | {"nodes": [*nodes, node("heddle.Grad", ["loss", ["w"]], "dw")]})
            inputs = ["-i", "x=" + self.write("x.npy", x.numpy()), "-i", f"w={w.tolist()}"]
            for device in DEVICES:
                with self.subTest(label, device=device):
                    self.ok("run", "graph.json", *inputs, "--device", device, "-o", device)
                    np.testing.assert_allclose(self.load(f"{device}/dw.npy"), expected.numpy(), rtol=1e-5)


if __name__ == "__main__":
    main()
